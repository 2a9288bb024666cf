-- A family's part of `compare`: each of `_final_steps` as a set of numbered `members`. Two sets are compared only
-- if they are of the same `space`. This one serves the families whose states are no sets.
SELECT experiment, input_id, NULL::VARCHAR AS space, NULL::BIGINT[] AS members FROM _final_steps
