-- Every two experiments that read the same rows, or in one run the same source, on the inputs that both have a result for.
-- `difference` is a's certified rate less b's, with a paired 95% interval.
-- `overlap` is the mean Jaccard index of the last states, where both are fixed points. It is taken over the first
-- 2,000 inputs, and only between states that are sets of the same things: each family's `_fixed_points.sql` says of what.
WITH described AS (
    SELECT
        experiment, name, position, data_digest,
        (run, json_merge_patch(settings->'$.data', '{"limit": null}')::VARCHAR) AS rows
    FROM experiments
),
ends AS MATERIALIZED (FROM _fixed_points),
pairs AS (
    SELECT
        a.position AS first, b.position AS second, a.name AS a, b.name AS b,
        ta.certified AS in_a, tb.certified AS in_b, ta.outcome = 'fixed_point' AND tb.outcome = 'fixed_point' AS fixed,
        len(list_intersect(ea.members, eb.members)) AS shared,
        among(ea.space = eb.space, shared / (len(ea.members) + len(eb.members) - shared)) AS jaccard
    FROM described AS a
    JOIN described AS b ON a.position < b.position AND (a.data_digest = b.data_digest OR a.rows = b.rows)
    JOIN traces AS ta ON ta.experiment = a.experiment AND ta.error IS NULL
    JOIN traces AS tb ON tb.experiment = b.experiment AND tb.error IS NULL AND tb.input_id = ta.input_id
    LEFT JOIN ends AS ea ON ea.experiment = a.experiment AND ea.input_id = ta.input_id
    LEFT JOIN ends AS eb ON eb.experiment = b.experiment AND eb.input_id = ta.input_id
)
SELECT
    a,
    b,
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
GROUP BY first, second, a, b
ORDER BY first, second;
