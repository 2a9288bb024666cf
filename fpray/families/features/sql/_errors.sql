-- This family's part of `errors`. A measurement of an input whose trace is an error adds no cause.
FROM (
    SELECT experiment, 'verdict' AS stage, input_id, error FROM lifts
    UNION ALL
    SELECT experiment, 'truth', input_id, error FROM truth_scores
    UNION ALL
    SELECT experiment, 'curves', input_id, error FROM curves
) SEMI JOIN (FROM traces WHERE error IS NULL) USING (experiment, input_id)
UNION ALL
SELECT experiment, 'twins', input_id, error FROM audit_twins
