-- A `reseed` trace starts at the real trace's fixed point, and has that state's class. Release 0.2.0 stored the input's
-- class as its `prediction`, and also as its `final_prediction` where it took no step. Rows that are right stay as they
-- are, and so do those that have no trace: errors, and another family's `reseed`.
WITH stored AS (
    SELECT *, control = 'reseed' AND n_steps IS NOT NULL AS _is_reseeded, row_number() OVER () AS _place
    FROM _stored_controls
)
SELECT
    stored.* EXCLUDE (_is_reseeded, _place) REPLACE (
        if(_is_reseeded, traces.final_prediction, stored.prediction) AS prediction,
        if(_is_reseeded AND stored.n_steps = 0, traces.final_prediction, stored.final_prediction) AS final_prediction
    )
FROM stored LEFT JOIN traces USING (experiment, input_id)
ORDER BY stored._place
