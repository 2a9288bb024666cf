-- A family's part of `controls`: for each row of that table, whether the control was met, and whether the real trace
-- has what the control is held against. This one serves the families that have none.
SELECT experiment, input_id, control, controls.error, control_overlap, control_met AS is_met, traces.certified AS is_real
FROM controls JOIN traces USING (experiment, input_id)
