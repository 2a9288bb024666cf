-- A `reseed` trace starts at the real trace's fixed point, and has that state's class. Release 0.2.0 stored the input's
-- class as its `prediction`, and also as its `final_prediction` where it took no step. Rows that are right stay as they
-- are, and so do those that have no trace: errors, and another family's `reseed`.
WITH stored AS (
    SELECT *, control = 'reseed' AND n_steps IS NOT NULL AS "is reseeded", row_number() OVER () AS "stored place"
    FROM _stored_controls
)
SELECT
    stored.* EXCLUDE ("is reseeded", "stored place") REPLACE (
        if("is reseeded", traces.final_prediction, stored.prediction) AS prediction,
        if("is reseeded" AND stored.n_steps = 0, traces.final_prediction, stored.final_prediction) AS final_prediction
    )
FROM stored LEFT JOIN (SELECT experiment, input_id, final_prediction FROM traces) AS traces USING (experiment, input_id)
ORDER BY "stored place"
