-- The verdict, the controls' rates, and both in words.
WITH flags AS (
    SELECT
        experiment,
        among(control = 'wrong_target', control_met) AS wrong_target,
        among(control = 'random_mask', control_met) AS random_mask,
        among(control = 'reseed', control_met) AS reseed,
        among(control = 'reseed', control_overlap) AS reseed_overlap,
        among(control = 'random_weights', control_met) AS random_weights
    FROM controls
),
controlled AS (
    SELECT
        experiment,
        rate(wrong_target) AS wrong_target,
        rate_low(wrong_target) AS wrong_target_low,
        rate_high(wrong_target) AS wrong_target_high,
        rate(random_mask) AS random_mask,
        rate_low(random_mask) AS random_mask_low,
        rate_high(random_mask) AS random_mask_high,
        rate(reseed) AS reseed,
        rate_low(reseed) AS reseed_low,
        rate_high(reseed) AS reseed_high,
        rate(random_weights) AS random_weights,
        rate_low(random_weights) AS random_weights_low,
        rate_high(random_weights) AS random_weights_high,
        avg(reseed_overlap) AS reseed_overlap
    FROM flags
    GROUP BY experiment
),
kept AS (SELECT experiment, avg(final_kept_share) AS kept_share FROM traces GROUP BY experiment),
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
    controlled.* EXCLUDE (experiment, reseed_overlap),
    concat_ws(
        '; ',
        among(
            NOT is_certifiable,
            'cannot be certified with `max_steps: 1`, as it takes a second step to show that a mask stays'
        ),
        coalesce(reason, no_lift_yet()),
        'under donors the class stays for ' || percent(precision) || ', and by chance for ' || percent(chance),
        'recursion made the explanation ' || recursion,
        'aimed at a wrong class, the recursion reaches that for ' || percent(wrong_target),
        'masks from an untrained model are certified for ' || percent(random_weights),
        among(reseed < 1, 'under another seed its fixed points move, to an overlap of ' || reseed_overlap::DECIMAL(4, 3))
    ) || '.' AS conclusion
FROM _rates
JOIN limits USING (experiment)
LEFT JOIN kept USING (experiment)
LEFT JOIN _lifts USING (experiment)
LEFT JOIN controlled USING (experiment)
