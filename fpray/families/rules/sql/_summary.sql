-- The share of the fixed points whose rule comes back under another seed.
WITH controlled AS (
    SELECT
        experiment,
        rate(control_met) AS reseed,
        rate_low(control_met) AS reseed_low,
        rate_high(control_met) AS reseed_high
    FROM controls
    GROUP BY experiment
)
FROM _rates LEFT JOIN controlled USING (experiment)
