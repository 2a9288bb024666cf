-- Table 1 of "Fixed Point Explainability", as means with standard deviations.
-- `features` counts them all, and `size` those that differ from the baseline to begin with.
-- Self-consistency is the share of inputs whose class survives every step.
-- `final_kept_share`, of the image's area, is the one to compare between patches and pixels.
SELECT
    name,
    count(*) AS inputs,
    count(error) AS errors,
    avg(n_features) AS features,
    avg(size) AS size,
    avg(final_size) AS final_size,
    stddev_samp(final_size) AS final_size_sd,
    avg(final_kept_share) AS final_kept_share,
    rate(preserved) AS self_consistency,
    rate_low(preserved) AS self_consistency_low,
    rate_high(preserved) AS self_consistency_high,
    avg(n_steps) AS steps,
    stddev_samp(n_steps) AS steps_sd
FROM traces JOIN experiments USING (experiment)
GROUP BY position, name
ORDER BY position;
