-- The mean areas under the deletion and insertion curves, with 95% intervals, beside the lift.
-- A lower `deletion` is better, and a higher `insertion`. An experiment is listed once its whole sample is measured.
WITH areas AS (
    SELECT
        experiment,
        count(deletion) AS measured,
        count(error) AS errors,
        avg(deletion) AS deletion,
        avg(deletion) - margin(deletion) AS deletion_low,
        avg(deletion) + margin(deletion) AS deletion_high,
        avg(insertion) AS insertion,
        avg(insertion) - margin(insertion) AS insertion_low,
        avg(insertion) + margin(insertion) AS insertion_high
    FROM curves
    GROUP BY experiment
    HAVING count(*) = max(sample)
)
SELECT name, areas.* EXCLUDE (experiment), lift, lift_low, lift_high
FROM areas JOIN _contests USING (experiment) LEFT JOIN _lifts USING (experiment)
ORDER BY contest, lift DESC, position;
