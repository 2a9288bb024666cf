-- One row for each experiment. Rates and means leave errors out.
-- A rate's 95% interval runs from its _low to its _high; a mean's is the mean ± its _margin.
-- After `certified` come the controls, on their sample: `controls` says what each rate is.
WITH real AS (
    SELECT
        experiment,
        count(input_id) AS inputs,
        count(error) AS errors,
        rate(preserved) AS preserved,
        rate_low(preserved) AS preserved_low,
        rate_high(preserved) AS preserved_high,
        rate(certified) AS certified,
        rate_low(certified) AS certified_low,
        rate_high(certified) AS certified_high,
        count_if(certified AND try_cast(cut_off AS BOOLEAN)) AS cut_off,
        avg(n_steps) AS steps,
        margin(n_steps) AS steps_margin,
        avg(final_size) AS final_size,
        margin(final_size) AS final_size_margin
    FROM experiments LEFT JOIN traces USING (experiment)
    GROUP BY experiment
),
flags AS (
    SELECT
        experiment,
        trace_holds,
        among(control = 'wrong_target', control_met) AS wrong_target,
        among(control = 'random_mask', control_met) AS random_mask,
        among(control = 'reseed', control_met) AS reseed,
        among(control = 'random_weights', control_met) AS random_weights,
        among(control = 'noise', preserved) AS noise
    FROM controls
),
controlled AS (
    SELECT
        experiment,
        rate(wrong_target) AS wrong_target, rate_low(wrong_target) AS wrong_target_low, rate_high(wrong_target) AS wrong_target_high,
        rate(random_mask) AS random_mask, rate_low(random_mask) AS random_mask_low, rate_high(random_mask) AS random_mask_high,
        rate(reseed) AS reseed, rate_low(reseed) AS reseed_low, rate_high(reseed) AS reseed_high,
        rate(random_weights) AS random_weights, rate_low(random_weights) AS random_weights_low, rate_high(random_weights) AS random_weights_high,
        rate(noise) AS noise, rate_low(noise) AS noise_low, rate_high(noise) AS noise_high,
        paired_low(trace_holds, random_mask) AS lead
    FROM flags
    GROUP BY experiment
)
SELECT
    name,
    real.* EXCLUDE (experiment, cut_off, steps, steps_margin, final_size, final_size_margin),
    controlled.* EXCLUDE (experiment, lead),
    steps,
    steps_margin,
    final_size,
    final_size_margin,
    -- A control counts against the certificates unless its whole interval is below half the certified rate.
    CASE
        WHEN kind = 'rationales' AND cut_off > 0 THEN cut_off || ' of the certified traces have text that was cut off.'
        WHEN certified IS NULL OR kind IN ('prototypes', 'rules', 'rationales') THEN NULL
        WHEN noise IS NOT NULL THEN
            'the properties hold throughout for ' || percent(preserved) || ', and under noise of the same size for ' || percent(noise) || '.'
        WHEN certified = 0 THEN 'nothing is certified.'
        WHEN coalesce(wrong_target, random_mask, reseed, random_weights) IS NULL THEN
            'no control ran, so the certified rate may be chance.'
        WHEN lead <= 0 THEN 'not shown to beat random masks of the same size, so its certificates are no evidence.'
        ELSE concat_ws(
            '; ',
            CASE WHEN lead > 0 THEN 'beats random masks of the same size' ELSE 'not compared with random masks' END,
            'aimed at a wrong class it reaches that for ' || percent(wrong_target)
                || if(wrong_target_high < certified / 2, '', ', so a kept class is weak evidence'),
            among(random_weights_high >= certified / 2, 'masks from an untrained model are certified for ' || percent(random_weights)),
            among(reseed < 1, percent(1 - reseed) || ' of its fixed points move under another seed')
        ) || '.'
    END AS conclusion
FROM experiments JOIN real USING (experiment) LEFT JOIN controlled USING (experiment)
ORDER BY position;
