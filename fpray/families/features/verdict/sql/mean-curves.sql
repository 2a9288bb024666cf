-- The mean deletion and insertion curves, with 95% intervals, at each whole percent of the input.
-- Inputs differ in their steps, so each curve is read off the straight lines between its points, as its area is.
-- An experiment is listed once its whole sample is measured.
WITH whole AS (SELECT experiment FROM curves GROUP BY experiment HAVING count(*) = max(sample)),
stretches AS (
    SELECT
        experiment,
        100 * unnest(shares[:-2]) AS start,
        100 * unnest(shares[2:]) AS stop,
        unnest(deletion_curve[:-2]) AS deletion_at_start,
        unnest(deletion_curve[2:]) AS deletion_at_stop,
        unnest(insertion_curve[:-2]) AS insertion_at_start,
        unnest(insertion_curve[2:]) AS insertion_at_stop
    FROM curves SEMI JOIN whole USING (experiment)
),
-- A percent at which two stretches meet belongs to the later one, and 100 to the last.
marked AS (
    SELECT *, unnest(range(ceil(start)::INTEGER, if(stop = 100, 101, ceil(stop)::INTEGER))) AS percent
    FROM stretches
    WHERE stop > start
),
points AS (
    SELECT
        experiment,
        percent,
        (percent - start) / (stop - start) AS along,
        deletion_at_start + along * (deletion_at_stop - deletion_at_start) AS deletion,
        insertion_at_start + along * (insertion_at_stop - insertion_at_start) AS insertion
    FROM marked
)
SELECT
    name,
    percent,
    avg(deletion) AS deletion,
    avg(deletion) - margin(deletion) AS deletion_low,
    avg(deletion) + margin(deletion) AS deletion_high,
    avg(insertion) AS insertion,
    avg(insertion) - margin(insertion) AS insertion_low,
    avg(insertion) + margin(insertion) AS insertion_high
FROM points JOIN experiments USING (experiment)
GROUP BY position, name, percent
ORDER BY position, percent;
