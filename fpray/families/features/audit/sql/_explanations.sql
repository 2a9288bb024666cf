-- What the audit reads of each input of $experiment: its first explanation and its last, and those of its twin.
-- An input from which nothing was removed is its own first explanation. An error has only its id.
SELECT
    input_id,
    traces.prediction,
    earliest.mask AS first_mask,
    latest.mask AS final_mask,
    twins.prediction AS twin_prediction,
    twins.first_mask AS twin_first_mask,
    twins.final_mask AS twin_final_mask
FROM (SELECT input_id, prediction, n_steps, least(n_steps, 1) AS first_step FROM traces WHERE experiment = $experiment) AS traces
LEFT JOIN (SELECT input_id, step AS first_step, mask FROM steps WHERE experiment = $experiment) AS earliest USING (input_id, first_step)
LEFT JOIN (SELECT input_id, step AS n_steps, mask FROM steps WHERE experiment = $experiment) AS latest USING (input_id, n_steps)
LEFT JOIN (FROM audit_twins WHERE experiment = $experiment) AS twins USING (input_id)
ORDER BY input_id;
