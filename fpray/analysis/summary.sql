-- One row for each experiment. Those of one model and one data set stand together, with the highest lift first.
-- Rates and means leave errors out. A 95% interval runs from _low to _high, or is the mean ± its _margin.
-- `lift` and `sufficient` are of the verdict's sample, and the families' controls of theirs: `lift` and `controls` say more.
SELECT
    name,
    inputs,
    errors,
    accuracy,
    kept_share,
    lift,
    lift_low,
    lift_high,
    sufficient,
    verdict,
    summarised.* EXCLUDE (
        experiment, inputs, errors, accuracy, kept_share, lift, lift_low, lift_high, sufficient, verdict,
        steps, steps_margin, final_size, final_size_margin, conclusion
    ),
    steps,
    steps_margin,
    final_size,
    final_size_margin,
    nullif(concat_ws(' ', conclusion, array_to_string(notes, ' ')), '') AS conclusion
FROM (SELECT experiment, name, position, contest, notes FROM _contests) JOIN _summary AS summarised USING (experiment)
ORDER BY if(lift IS NULL, position, contest), lift DESC, position;
