-- The paper's verdict beside the true one. `set_repeated` is the share that the paper would call converged.
-- Steps, norms and radii are medians, over the traces that have them.
-- The last three columns are for the prompts that have a `noise` control: how often the SAE keeps the top token
-- longer than noise of the same size does, how often less long, and the median of its first step's KL over noise's.
WITH at_repeat AS (
    SELECT experiment, input_id, steps.norm AS repeat_norm
    FROM (SELECT experiment, input_id, support_repeat_step, n_steps, period FROM traces) JOIN steps USING (experiment, input_id)
    WHERE step = step_at(support_repeat_step, n_steps, period)
),
noise AS (
    SELECT experiment, input_id, coalesce(prediction_break_step, n_steps + 1) AS noise_break, first_kl AS noise_kl
    FROM controls
    WHERE control = 'noise'
)
SELECT
    name,
    explainer,
    count(*) AS prompts,
    count(error) AS errors,
    count(support_repeat_step) / nullif(count(n_steps), 0) AS set_repeated,
    rate(among(n_steps IS NOT NULL, outcome = 'diverged')) AS diverged,
    bundled_low(among(n_steps IS NOT NULL, outcome = 'diverged'), diverged_inflation) AS diverged_low,
    bundled_high(among(n_steps IS NOT NULL, outcome = 'diverged'), diverged_inflation) AS diverged_high,
    median(prediction_break_step) AS break_step,
    median(support_repeat_step) AS repeat_step,
    median(diverged_step) AS diverged_step,
    median(repeat_norm / norm) AS norm_ratio_at_repeat,
    median(spectral_radius) AS spectral_radius,
    rate(coalesce(prediction_break_step, n_steps + 1) > noise_break) AS outlasts_noise,
    rate(coalesce(prediction_break_step, n_steps + 1) < noise_break) AS noise_outlasts,
    median(first_kl / nullif(noise_kl, 0)) AS kl_over_noise
FROM (
    SELECT
        experiment, input_id, error, outcome, n_steps, norm, first_kl, spectral_radius,
        prediction_break_step, support_repeat_step, diverged_step
    FROM traces
    WHERE outcome <> 'left_out'
)
JOIN experiments USING (experiment)
LEFT JOIN _corpora USING (experiment)
LEFT JOIN at_repeat USING (experiment, input_id)
LEFT JOIN noise USING (experiment, input_id)
GROUP BY position, name, explainer
ORDER BY position;
