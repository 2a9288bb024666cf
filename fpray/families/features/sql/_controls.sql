-- When each control is met, and what it is held against:
--   wrong_target    the recursion, aimed at another class, settled on a mask that is taken for that class; certified.
--   random_mask     the properties hold on a random mask of the final size; they hold at the real trace's end.
--   reseed          the fixed point stays under another seed; nothing.
--   random_weights  the masks found for an untrained copy of the model are certified on the real one; certified.
SELECT
    experiment,
    input_id,
    control,
    controls.error,
    control_overlap,
    control_met AS is_met,
    CASE control WHEN 'random_mask' THEN trace_holds WHEN 'reseed' THEN NULL ELSE traces.certified END AS is_real
FROM controls JOIN traces USING (experiment, input_id)
