-- Traces that end at one point, or escape in one direction. A group is named by its first input.
-- Points (for a cycle, its centre) are one if they are within 0.1% of the norm; directions, if their cosine
-- is above 0.99. Both are judged on `final_sketch`, a random projection to 128 dimensions.
-- A trace joins the first of its experiment's first 1,000 traces that it is close to, or else stands alone.
WITH ends AS (
    SELECT
        experiment, input_id, final_token, final_norm, spectral_radius, final_sketch AS z,
        greatest(norm, final_norm) AS scale,
        CASE WHEN outcome = 'diverged' THEN 'direction' WHEN outcome = 'cycle' THEN 'cycle' ELSE 'point' END AS attractor
    FROM traces
    WHERE outcome NOT IN ('error', 'left_out', 'step_limit')
),
leaders AS (
    SELECT * FROM ends QUALIFY row_number() OVER (PARTITION BY experiment ORDER BY input_id) <= 1000
),
joined AS (
    SELECT ends.experiment, ends.input_id, min(leaders.input_id) AS leader
    FROM ends JOIN leaders USING (experiment, attractor)
    WHERE CASE
        WHEN attractor = 'direction' THEN list_cosine_similarity(ends.z, leaders.z) > 0.99
        ELSE list_distance(ends.z, leaders.z) <= 1e-3 * ends.scale
    END
    GROUP BY ALL
)
SELECT
    name,
    attractor,
    coalesce(leader, input_id) AS first_input,
    count(*) AS prompts,
    mode(final_token ORDER BY final_token) AS commonest_token,
    median(final_norm) AS final_norm,
    median(spectral_radius) AS spectral_radius
FROM ends LEFT JOIN joined USING (experiment, input_id) JOIN experiments USING (experiment)
GROUP BY position, name, attractor, first_input
ORDER BY position, prompts DESC, first_input;
