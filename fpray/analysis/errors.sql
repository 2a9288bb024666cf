-- Why inputs have no result, with the first few of each cause.
SELECT name, count(*) AS inputs, min(input_id, 5) AS first_inputs, error
FROM traces JOIN experiments USING (experiment)
WHERE error IS NOT NULL
GROUP BY position, name, error
ORDER BY position, count(*) DESC, error;
