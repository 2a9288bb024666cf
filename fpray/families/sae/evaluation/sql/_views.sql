-- The usual figures of each SAE at each step, once its whole sample is evaluated.
-- A figure is NULL at a step where some text has overflowed.
CREATE VIEW _reconstruction AS
WITH finished AS (
    SELECT experiment FROM evaluations GROUP BY experiment HAVING count(DISTINCT input_id) = max(sample)
),
texts AS (
    SELECT experiment, input_id, n_tokens, loss AS own_loss, zeroed_loss, mean_activation, squared_deviation
    FROM evaluations SEMI JOIN finished USING (experiment)
    WHERE step = 0 AND squared_deviation IS NOT NULL
),
coordinates AS (
    SELECT experiment, input_id, n_tokens, unnest(mean_activation) AS mean, generate_subscripts(mean_activation, 1) AS axis
    FROM texts
),
centres AS (
    SELECT experiment, axis, sum(n_tokens * mean) / sum(n_tokens) AS centre FROM coordinates GROUP BY ALL
),
offsets AS (
    SELECT experiment, input_id, sum(n_tokens * (mean - centre) ^ 2) AS squared_offset
    FROM coordinates JOIN centres USING (experiment, axis)
    GROUP BY ALL
),
terms AS (
    SELECT
        experiment, step, n_tokens, n_active, squared_error,
        squared_deviation + squared_offset AS variance,
        zeroed_loss - loss AS recovered,
        zeroed_loss - own_loss AS at_stake
    FROM (SELECT experiment, input_id, step, n_active, squared_error, loss FROM evaluations WHERE step > 0)
    JOIN texts USING (experiment, input_id)
    JOIN offsets USING (experiment, input_id)
)
SELECT
    experiment,
    step,
    count(*) AS texts,
    sum(n_tokens)::BIGINT AS tokens,
    sum(n_active) / sum(n_tokens) AS l0,
    ratio_margin(n_active, n_tokens) AS l0_margin,
    among(count(squared_error) = count(*), 1 - sum(squared_error) / nullif(sum(variance), 0)) AS explained_variance,
    among(explained_variance IS NOT NULL, ratio_margin(squared_error, variance)) AS explained_variance_margin,
    among(count(recovered) = count(*), sum(recovered) / nullif(sum(at_stake), 0)) AS ce_recovered,
    among(ce_recovered IS NOT NULL, ratio_margin(recovered, at_stake)) AS ce_recovered_margin
FROM terms
GROUP BY experiment, step;
