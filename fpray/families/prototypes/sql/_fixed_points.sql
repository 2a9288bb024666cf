-- A fixed point is the set of its one prototype.
SELECT experiment, input_id, model_digest AS space, [prototype] AS members
FROM _final_steps JOIN steps USING (experiment, input_id, step) JOIN experiments USING (experiment)
