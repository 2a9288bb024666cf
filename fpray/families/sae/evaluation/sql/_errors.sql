-- This family's part of `errors`. The evaluation of a text whose trace is an error adds no cause.
SELECT experiment, 'evaluation' AS stage, input_id, error
FROM evaluations SEMI JOIN (FROM traces WHERE error IS NULL) USING (experiment, input_id)
