-- The controls' rates, and what they mean for the certificates.
WITH flags AS (
    SELECT
        experiment,
        trace_holds,
        among(control = 'wrong_target', control_met) AS wrong_target,
        among(control = 'random_mask', control_met) AS random_mask,
        among(control = 'reseed', control_met) AS reseed,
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
        paired_low(trace_holds, random_mask) AS lead
    FROM flags
    GROUP BY experiment
)
SELECT
    _rates.*,
    controlled.* EXCLUDE (experiment, lead),
    -- A control counts against the certificates unless its whole interval is below half the certified rate.
    CASE
        WHEN certified IS NULL THEN NULL
        WHEN certified = 0 THEN 'nothing is certified.'
        WHEN coalesce(wrong_target, random_mask, reseed, random_weights) IS NULL THEN
            'no control ran, so the certified rate may be chance.'
        WHEN lead <= 0 THEN 'not shown to beat random masks of the same size, so its certificates are no evidence.'
        ELSE concat_ws(
            '; ',
            CASE WHEN lead > 0 THEN 'beats random masks of the same size' ELSE 'not compared with random masks' END,
            'aimed at a wrong class it reaches that for ' || percent(wrong_target)
                || if(wrong_target_high < certified / 2, '', ', so a kept class is weak evidence'),
            among(
                random_weights_high >= certified / 2,
                'masks from an untrained model are certified for ' || percent(random_weights)
            ),
            among(reseed < 1, percent(1 - reseed) || ' of its fixed points move under another seed')
        ) || '.'
    END AS conclusion
FROM _rates LEFT JOIN controlled USING (experiment)
