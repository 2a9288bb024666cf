-- The verdict, and the share of the fixed points whose rule comes back under another seed.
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
kept AS (SELECT experiment, avg(final_size / size) AS kept_share FROM traces GROUP BY experiment),
limits AS (SELECT experiment, (settings->>'$.max_steps')::BIGINT > 1 AS is_certifiable FROM experiments)
SELECT
    _rates.* REPLACE (
        among(is_certifiable, certified) AS certified,
        among(is_certifiable, certified_low) AS certified_low,
        among(is_certifiable, certified_high) AS certified_high
    ),
    kept_share,
    lift,
    lift_low,
    lift_high,
    sufficient,
    coalesce(verdict, 'undecided') AS verdict,
    controlled.* EXCLUDE (experiment),
    concat_ws(
        '; ',
        among(
            NOT is_certifiable,
            'cannot be certified with `max_steps: 1`, as it takes a second step to show that a rule stays'
        ),
        coalesce(reason, no_lift_yet()),
        'under donors the class stays for ' || percent(precision) || ', and by chance for ' || percent(chance),
        'recursion made the rule ' || recursion
    ) || '.' AS conclusion
FROM _rates
JOIN limits USING (experiment)
LEFT JOIN kept USING (experiment)
LEFT JOIN _lifts USING (experiment)
LEFT JOIN controlled USING (experiment)
