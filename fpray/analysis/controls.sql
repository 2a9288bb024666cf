-- Each control beside the real traces of the same inputs. Its family's `_controls.sql` says what the columns mean for it.
-- `met` is the share of the inputs for which the control got what the real recursion claims.
-- `real` is the rate to hold it against, and `lead` is real less met, input by input.
-- `overlap` is the mean Jaccard index of the control's last state and the real one.
SELECT
    name,
    control,
    count(*) AS inputs,
    count(error) AS errors,
    rate(is_met) AS met,
    rate_low(is_met) AS met_low,
    rate_high(is_met) AS met_high,
    rate(among(is_met IS NOT NULL, is_real)) AS real,
    paired(is_real, is_met) AS lead,
    paired_low(is_real, is_met) AS lead_low,
    paired_high(is_real, is_met) AS lead_high,
    avg(control_overlap) AS overlap,
    margin(control_overlap) AS overlap_margin
FROM _controls JOIN experiments USING (experiment)
GROUP BY position, name, control
ORDER BY position, control;
