-- Every two experiments that read the same rows, or in one run the same source, on the inputs that both have a result for.
-- `difference` is a's certified rate less b's, with a paired 95% interval. As in `summary`, settings that allow no
-- certificate have no rate.
-- `overlap` is the mean Jaccard index of the last states, where both are fixed points. It is taken over the first
-- 2,000 inputs, and only between states that are sets of the same things: each family's `_fixed_points.sql` says of what.
WITH described AS MATERIALIZED (
    SELECT
        experiment, name, position,
        dense_rank() OVER (ORDER BY data_digest) AS content,
        dense_rank() OVER (ORDER BY run, parts_digest, json_merge_patch(settings->'$.data', '{"limit": null}')::VARCHAR) AS source,
        experiment IN (SELECT experiment FROM _summary WHERE certified IS NOT NULL) AS has_rate
    FROM experiments
),
-- A set becomes a string of bits, with a 1 for each member. That is far smaller, and far quicker to intersect.
-- Each `pair` is a member and the one before it. The last 0 is for an empty set, as no such string can be empty.
sets AS MATERIALIZED (
    SELECT
        experiment, input_id, space,
        len(members) AS size,
        concat(array_to_string(
            [repeat('0', pair[1] - pair[2] - 1) || '1' FOR pair IN list_zip(members, [-1] || members, true)], ''
        ), '0')::BIT AS bits
    FROM (SELECT * REPLACE (list_sort(members) AS members) FROM _fixed_points)
    WHERE members IS NOT NULL
),
widths AS (SELECT space, row_number() OVER () AS space_number, max(bit_length(bits)) AS width FROM sets GROUP BY space),
results AS MATERIALIZED (
    SELECT
        position, content, source, input_id, bundle, space_number, sets.size,
        among(has_rate, certified) AS certified,
        outcome = 'fixed_point' AS fixed,
        rpad(bits::VARCHAR, width::INTEGER, '0')::BIT AS bits
    FROM (SELECT experiment, input_id, certified, outcome FROM traces WHERE n_steps IS NOT NULL)
    JOIN described USING (experiment)
    LEFT JOIN sets USING (experiment, input_id)
    LEFT JOIN widths USING (space)
    LEFT JOIN _bundles USING (experiment, input_id)
),
-- There are half a million pairs of 1,000 experiments. The rows of this join are counted as they come,
-- and never held.
pairs AS NOT MATERIALIZED (
    SELECT
        a.position AS first, b.position AS second, a.bundle,
        a.certified AS in_a, b.certified AS in_b, a.fixed AND b.fixed AS fixed,
        CASE WHEN a.space_number = b.space_number THEN bit_count(a.bits & b.bits) END AS shared,
        shared / (a.size + b.size - shared) AS jaccard
    FROM results AS a
    JOIN results AS b
        ON a.input_id = b.input_id AND a.position < b.position AND (a.content = b.content OR a.source = b.source)
),
bundled AS (
    SELECT first, second, paired_inflation(only_a, only_b, n) AS factor, ratio_margin(jaccards, n_jaccards) AS margin_of_bundles
    FROM (
        SELECT
            first, second, count(in_a = in_b) AS n, count_if(in_a > in_b) AS only_a, count_if(in_b > in_a) AS only_b,
            sum(jaccard) AS jaccards, nullif(count(jaccard), 0) AS n_jaccards
        FROM pairs
        WHERE bundle IS NOT NULL
        GROUP BY first, second, bundle
    )
    GROUP BY first, second
),
compared AS (
    SELECT
        first,
        second,
        count(*) AS inputs,
        rate(in_a) AS certified_a,
        rate(in_b) AS certified_b,
        paired(in_a, in_b) AS difference,
        bundled_paired(in_a, in_b, factor, -1) AS difference_low,
        bundled_paired(in_a, in_b, factor, 1) AS difference_high,
        count(*) FILTER (fixed) AS both_fixed,
        avg(jaccard) AS overlap,
        if(count(bundle) = 0, margin(jaccard), any_value(margin_of_bundles)) AS overlap_margin
    FROM pairs LEFT JOIN bundled USING (first, second)
    GROUP BY first, second
)
SELECT a.name AS a, b.name AS b, compared.* EXCLUDE (first, second)
FROM compared JOIN described AS a ON a.position = first JOIN described AS b ON b.position = second
ORDER BY first, second;
