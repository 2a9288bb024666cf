-- A family's part of the general queries' intervals: the `bundle` of each input that was drawn together with others.
-- This one serves the families whose inputs are independent.
SELECT experiment, input_id, NULL::BIGINT AS bundle FROM traces WHERE false
