-- `reseed` is met if the fixed point's rule comes back under another seed. There is nothing to hold it against.
SELECT experiment, input_id, control, error, control_overlap, control_met AS is_met, NULL::BOOLEAN AS is_real FROM controls
