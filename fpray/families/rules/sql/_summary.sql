-- The share of the fixed points whose rule comes back under another seed.
-- Settings that allow no certificate have no certified rate, and the conclusion says why.
WITH controlled AS (
    SELECT
        experiment,
        rate(control_met) AS reseed,
        rate_low(control_met) AS reseed_low,
        rate_high(control_met) AS reseed_high
    FROM controls
    GROUP BY experiment
),
limits AS (SELECT experiment, (settings->>'$.max_steps')::BIGINT > 1 AS is_certifiable FROM experiments)
SELECT
    _rates.* REPLACE (
        among(is_certifiable, certified) AS certified,
        among(is_certifiable, certified_low) AS certified_low,
        among(is_certifiable, certified_high) AS certified_high
    ),
    controlled.* EXCLUDE (experiment),
    among(
        NOT is_certifiable,
        'cannot be certified with `max_steps: 1`, as it takes a second step to show that a rule stays.'
    ) AS conclusion
FROM _rates JOIN limits USING (experiment) LEFT JOIN controlled USING (experiment)
