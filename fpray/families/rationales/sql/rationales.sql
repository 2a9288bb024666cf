-- For `kind: rationales`: how the explanations ended, and whether the answer survived them.
-- Rates and means leave errors out. `kept` is of every step; `kept_by_template` is with a blank
-- explanation, once, so hold it against `kept_at_step_1`. `unanswered`: no answer was found in the last reply.
SELECT
    name,
    count(input_id) AS inputs,
    count(error) AS errors,
    count(*) FILTER (outcome = 'fixed_point') AS fixed_points,
    count(*) FILTER (outcome = 'cycle') AS cycles,
    count(*) FILTER (outcome = 'empty') AS empty,
    count(*) FILTER (outcome = 'step_limit') AS step_limits,
    rate(preserved) AS kept,
    rate_low(preserved) AS kept_low,
    rate_high(preserved) AS kept_high,
    rate(among(error IS NULL, coalesce(first_violation > 1, true))) AS kept_at_step_1,
    rate(kept_by_template) AS kept_by_template,
    rate_low(kept_by_template) AS kept_by_template_low,
    rate_high(kept_by_template) AS kept_by_template_high,
    rate(among(summarised.has_rate, certified)) AS certified,
    rate_low(among(summarised.has_rate, certified)) AS certified_low,
    rate_high(among(summarised.has_rate, certified)) AS certified_high,
    avg(n_steps) AS steps,
    margin(n_steps) AS steps_margin,
    avg(size) AS first_words,
    avg(final_size) AS final_words,
    count(*) FILTER (error IS NULL AND final_answer IS NULL) AS unanswered,
    rate(cut_off) AS cut_off
FROM experiments LEFT JOIN traces USING (experiment)
JOIN (SELECT experiment, certified IS NOT NULL AS has_rate FROM _summary) AS summarised USING (experiment)
GROUP BY position, name
ORDER BY position;
