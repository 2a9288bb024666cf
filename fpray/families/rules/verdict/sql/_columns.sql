-- What the verdict reads of each of $inputs: the columns that its first rule names, and its last. An error has only its id.
WITH sampled AS (SELECT unnest($inputs) AS input_id),
ends AS (SELECT input_id, prediction, n_steps FROM traces SEMI JOIN sampled USING (input_id) WHERE experiment = $experiment),
masks AS (
    SELECT
        input_id,
        any_value(mask) FILTER (step = 1) AS first_mask,
        any_value(mask) FILTER (step = n_steps) AS final_mask
    FROM (SELECT input_id, step, mask FROM steps WHERE experiment = $experiment)
    JOIN (SELECT input_id, n_steps FROM ends) USING (input_id)
    GROUP BY input_id
)
SELECT input_id, prediction, first_mask, final_mask
FROM ends LEFT JOIN masks USING (input_id)
ORDER BY input_id
