-- Every two experiments that read the same rows, or in one run the same source, on the inputs that both have a result for.
-- `difference` is a's certified rate less b's, with a paired 95% interval.
-- `overlap` is the mean Jaccard index of the last states, where both are fixed points: of their pixels,
-- whatever features they were cut into, or else of their words, columns, latents or prototypes.
-- It is taken over the first 2,000 inputs, and not between models whose latents or pixels differ.
WITH described AS (
    SELECT
        experiment, name, position, kind, data_digest,
        (run, json_merge_patch(settings->'$.data', '{"limit": null}')::VARCHAR) AS rows,
        (settings->>'$.model.input_shape[1]')::BIGINT AS height,
        (settings->>'$.model.input_shape[2]')::BIGINT AS width,
        coalesce((settings->>'$.explainer.patch_size')::BIGINT, 1) AS side,
        CASE WHEN kind = 'features' AND height IS NOT NULL THEN height || 'x' || width ELSE model_digest END AS space
    FROM experiments
),
ends AS MATERIALIZED (
    SELECT
        experiment,
        input_id,
        CASE
            WHEN mask IS NULL THEN coalesce(latents, among(prototype IS NOT NULL, [prototype]))
            WHEN height IS NULL OR (side = 1 AND segments IS NULL) THEN list_where(range(len(mask)), mask)
            ELSE list_where(range(height * width), list_select(mask, list_transform(
                coalesce(segments, list_transform(
                    range(height * width), lambda i: i // width // side * ((width - 1) // side + 1) + i % width // side
                )),
                lambda feature: feature + 1
            )))
        END AS members
    FROM (SELECT experiment, input_id, n_steps, outcome, segments FROM traces WHERE input_id < 2000)
    JOIN (SELECT experiment, input_id, step, mask, latents, prototype FROM steps WHERE input_id < 2000) USING (experiment, input_id)
    JOIN described USING (experiment)
    WHERE step = n_steps AND outcome = 'fixed_point'
),
pairs AS (
    SELECT
        a.position AS first, b.position AS second, a.name AS a, b.name AS b,
        ta.certified AS in_a, tb.certified AS in_b, ta.outcome = 'fixed_point' AND tb.outcome = 'fixed_point' AS fixed,
        len(list_intersect(ea.members, eb.members)) AS shared,
        among(a.space = b.space, shared / (len(ea.members) + len(eb.members) - shared)) AS jaccard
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
