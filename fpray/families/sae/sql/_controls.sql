-- `noise` is met if the properties hold all along a path of noise, as far from the start as the SAE's.
-- It is held against the real trace's `preserved`.
SELECT
    experiment, input_id, control, controls.error, control_overlap,
    controls.preserved AS is_met,
    traces.preserved AS is_real
FROM controls JOIN traces USING (experiment, input_id)
