-- Each control beside the real traces of the same inputs. Its family's `_controls.sql` says what the columns mean for it.
-- `met` is the share of the inputs for which the control got what the real recursion claims.
-- `real` is the rate to hold it against, and `lead` is real less met, input by input.
-- `overlap` is the mean Jaccard index of the control's last state and the real one.
WITH bundled AS (
    SELECT experiment, control, rate_inflation(k, n) AS met_inflation, paired_inflation(only_real, only_met, n) AS lead_inflation
    FROM (
        SELECT
            experiment, control, count(is_met) AS n, count_if(is_met) AS k,
            count_if(is_real > is_met) AS only_real, count_if(is_met > is_real) AS only_met
        FROM _controls JOIN _bundles USING (experiment, input_id)
        WHERE is_met IS NOT NULL
        GROUP BY experiment, control, bundle
    )
    GROUP BY experiment, control
)
SELECT
    name,
    control,
    count(*) AS inputs,
    count(error) AS errors,
    rate(is_met) AS met,
    bundled_low(is_met, met_inflation) AS met_low,
    bundled_high(is_met, met_inflation) AS met_high,
    rate(among(is_met IS NOT NULL, is_real)) AS real,
    paired(is_real, is_met) AS lead,
    bundled_paired(is_real, is_met, lead_inflation, -1) AS lead_low,
    bundled_paired(is_real, is_met, lead_inflation, 1) AS lead_high,
    avg(control_overlap) AS overlap,
    margin(control_overlap) AS overlap_margin
FROM _controls JOIN experiments USING (experiment) LEFT JOIN bundled USING (experiment, control)
GROUP BY position, name, control
ORDER BY position, control;
