-- A rule is compared by the set of the columns that it names.
SELECT experiment, input_id, model_digest AS space, list_where(range(len(mask)), mask) AS members
FROM _final_steps JOIN steps USING (experiment, input_id, step) JOIN experiments USING (experiment)
