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
        position, content, source, input_id, space_number, sets.size,
        among(has_rate, certified) AS certified,
        outcome = 'fixed_point' AS fixed,
        rpad(bits::VARCHAR, width::INTEGER, '0')::BIT AS bits
    FROM (SELECT experiment, input_id, certified, outcome FROM traces WHERE n_steps IS NOT NULL)
    JOIN described USING (experiment)
    LEFT JOIN sets USING (experiment, input_id)
    LEFT JOIN widths USING (space)
),
-- There are half a million pairs of 1,000 experiments. As the only join of that size is the last, its rows are
-- counted as they come, and never held.
pairs AS (
    SELECT
        a.position AS first, b.position AS second, a.certified AS in_a, b.certified AS in_b, a.fixed AND b.fixed AS fixed,
        CASE WHEN a.space_number = b.space_number THEN bit_count(a.bits & b.bits) END AS shared,
        shared / (a.size + b.size - shared) AS jaccard
    FROM results AS a
    JOIN results AS b
        ON a.input_id = b.input_id AND a.position < b.position AND (a.content = b.content OR a.source = b.source)
),
compared AS (
    SELECT
        first,
        second,
        count(*) AS inputs,
        rate(in_a) AS certified_a,
        rate(in_b) AS certified_b,
        paired(in_a, in_b) AS difference,
        paired_low(in_a, in_b) AS difference_low,
        paired_high(in_a, in_b) AS difference_high,
        count(*) FILTER (fixed) AS both_fixed,
        avg(jaccard) AS overlap,
        margin(jaccard) AS overlap_margin
    FROM pairs
    GROUP BY first, second
)
SELECT a.name AS a, b.name AS b, compared.* EXCLUDE (first, second)
FROM compared JOIN described AS a ON a.position = first JOIN described AS b ON b.position = second
ORDER BY first, second;
