-- The mean fixed point of each predicted class, place by place, and with a NULL `class` that of all inputs.
-- An input that lacks a place, as most texts lack a word, counts with 0.
CREATE VIEW _mean_fixed_points AS
WITH classed AS (
    SELECT experiment, unnest([prediction, NULL]) AS class, input_id, place, places.live, places.kept
    FROM places JOIN (SELECT experiment, input_id, prediction FROM traces) USING (experiment, input_id)
),
counted AS (SELECT *, count(DISTINCT input_id) OVER (PARTITION BY experiment, class) AS inputs FROM classed)
SELECT experiment, class, inputs, place, sum(live) / inputs AS live, sum(kept) / inputs AS kept
FROM counted
GROUP BY experiment, class, inputs, place;
