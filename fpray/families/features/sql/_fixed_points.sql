-- A mask of an image is a set of pixels, whatever features it was cut into, and so can be compared between models.
-- Any other is a set of words or columns, as one model has them.
WITH described AS (
    SELECT
        experiment,
        model_digest,
        (settings->>'$.explainer.features') AS features,
        (settings->>'$.model.input_shape[1]')::BIGINT AS height,
        (settings->>'$.model.input_shape[2]')::BIGINT AS width,
        (settings->>'$.explainer.patch_size')::BIGINT AS side
    FROM experiments
),
masks AS (
    SELECT
        experiment,
        input_id,
        if(features IN ('words', 'columns'), model_digest, height || 'x' || width) AS space,
        CASE features
            WHEN 'patches' THEN list_select(mask, [patch + 1 FOR patch IN patch_numbers(height, width, side)])
            WHEN 'superpixels' THEN list_select(mask, [segment + 1 FOR segment IN segments])
            ELSE mask
        END AS is_kept
    FROM _final_steps
    JOIN (SELECT experiment, input_id, step, mask FROM steps) USING (experiment, input_id, step)
    JOIN (SELECT experiment, input_id, segments FROM traces) USING (experiment, input_id)
    JOIN described USING (experiment)
)
SELECT experiment, input_id, space, list_where(range(len(is_kept)), is_kept) AS members FROM masks
