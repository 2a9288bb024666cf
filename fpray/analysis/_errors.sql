-- A family's part of `errors`: the rows of its later stages that can be errors. A measurement of an input whose trace
-- is an error adds no cause. This one serves the families that have none.
SELECT experiment, 'verdict' AS stage, input_id, error
FROM lifts SEMI JOIN (FROM traces WHERE error IS NULL) USING (experiment, input_id)
