-- The step at which the properties first fail. An empty step is for the inputs where they never do.
-- `regained` counts those whose last state has the first prediction again.
SELECT
    name,
    first_violation AS step,
    count(*) AS inputs,
    count(*) / sum(count(*)) OVER (PARTITION BY position) AS share,
    count_if(first_violation IS NOT NULL AND final_prediction = prediction) AS regained,
    any_value(errors) AS errors_left_out
FROM (SELECT experiment, first_violation, prediction, final_prediction FROM traces WHERE n_steps IS NOT NULL)
JOIN experiments USING (experiment)
GROUP BY position, name, first_violation
ORDER BY position, first_violation NULLS LAST;
