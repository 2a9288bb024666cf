-- Table 2 of "Fixed Point Explainability", by category, and beside it what the paper doesn't look at.
-- base, single and double are steps 0, 1 and 2. constant is where the paper stops: the first step whose
-- latents are those of the step before. `prompts` counts the traces that have such a step.
-- An answer is correct if it is the top token, once both are stripped and lower-cased.
-- `unspellable` counts the answers that no single token spells, and that are judged by their first token.
-- `jaccard` is with step 1's latents. `norm_ratio` is the median of the norm over step 0's.
-- `settled` is the share whose vector, and not just its set of latents, ever stops moving.
WITH wanted AS (
    SELECT
        experiment, input_id, text_row, category, answer, outcome, norm AS first_norm, setting, place, k,
        answer_is_token, step_at(k, n_steps, period) AS step
    FROM (
        SELECT
            experiment, input_id, text_row, category, answer, answer_is_token, outcome, error, norm,
            n_steps, period, support_repeat_step
        FROM traces
    ),
    LATERAL (VALUES ('base', 0, 0), ('single', 1, 1), ('double', 2, 2), ('constant', 3, support_repeat_step))
        AS settings(setting, place, k)
    WHERE error IS NULL
),
scored AS (
    SELECT
        experiment, text_row, category, setting, place, k, outcome, answer_is_token,
        CASE WHEN answer IS NOT NULL THEN coalesce(answer_rank = 1, false) END AS top1,
        CASE WHEN answer IS NOT NULL THEN coalesce(answer_rank <= 5, false) END AS top5,
        CASE WHEN place > 1 THEN jaccard_first END AS jaccard,
        norm / first_norm AS growth
    FROM wanted JOIN steps USING (experiment, input_id, step)
),
by_texts AS (
    SELECT experiment, place, category AS of_category, rate_inflation(n_correct, n) AS factor
    FROM (
        SELECT experiment, place, category, count_if(top1) AS n_correct, count(top1) AS n
        FROM scored
        WHERE text_row IS NOT NULL AND top1 IS NOT NULL
        GROUP BY experiment, place, category, text_row
    )
    GROUP BY experiment, place, category
)
SELECT
    name,
    category,
    setting,
    count(*) AS prompts,
    any_value(errors) AS errors_left_out,
    count(*) FILTER (NOT answer_is_token) AS unspellable,
    avg(k) AS iterations,
    stddev_samp(k) AS iterations_sd,
    rate(top1) AS correct,
    bundled_low(top1, factor) AS correct_low,
    bundled_high(top1, factor) AS correct_high,
    rate(top5) AS correct_top5,
    avg(jaccard) AS jaccard,
    median(growth) AS norm_ratio,
    CASE WHEN scored.place = 3 THEN rate(outcome IN ('fixed_point', 'unchanged', 'empty')) END AS settled
FROM scored
JOIN experiments USING (experiment)
LEFT JOIN by_texts
    ON by_texts.experiment = scored.experiment AND by_texts.place = scored.place AND of_category IS NOT DISTINCT FROM category
GROUP BY position, name, category, setting, scored.place
ORDER BY position, category, scored.place;
