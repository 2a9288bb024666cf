-- Each control beside the real traces of the same inputs. `met` is the share of them for which:
--   wrong_target    the recursion, aimed at another class, settled on a mask that is taken for that class;
--   random_mask     the properties hold on a random mask of the final size;
--   reseed          the fixed point stays under another seed;
--   random_weights  the masks found for an untrained copy of the model are certified on the real one;
--   noise           the properties hold along a path of noise, as far from the start as the SAE's.
-- `real` is the rate to hold it against: that the properties hold at the real trace's end, for random_mask;
-- preserved, for noise; otherwise certified. `lead` is real less met, input by input.
-- `overlap` is the mean Jaccard index of the control's last mask and the real one.
WITH pairs AS (
    SELECT
        experiment,
        control,
        controls.error,
        control_overlap,
        CASE control WHEN 'noise' THEN controls.preserved ELSE control_met END AS is_met,
        CASE control
            WHEN 'random_mask' THEN trace_holds WHEN 'noise' THEN traces.preserved WHEN 'reseed' THEN NULL ELSE traces.certified
        END AS is_real
    FROM controls JOIN traces USING (experiment, input_id)
)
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
FROM pairs JOIN experiments USING (experiment)
GROUP BY position, name, control
ORDER BY position, control;
