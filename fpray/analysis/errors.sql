-- Why inputs have no result, with the first few of each cause. Those of a later stage are listed under its name.
WITH failed AS (
    SELECT experiment, NULL AS stage, input_id, error FROM traces WHERE error IS NOT NULL
    UNION ALL BY NAME
    FROM _errors WHERE error IS NOT NULL
)
SELECT concat_ws(': ', name, stage) AS name, count(*) AS inputs, min(input_id, 5) AS first_inputs, error
FROM failed JOIN experiments USING (experiment)
GROUP BY position, experiments.name, stage, error
ORDER BY position, stage NULLS FIRST, count(*) DESC, error;
