-- The variance of sum(a) / sum(b), where rows are drawn at random: the delta method. And half the width of its 95% interval.
CREATE MACRO ratio_variance(a, b) AS greatest(0,
    var_samp(a) - 2 * (sum(a) / sum(b)) * covar_samp(a, b) + (sum(a) / sum(b)) ^ 2 * var_samp(b)
) / count(a) / nullif(avg(b), 0) ^ 2;
CREATE MACRO ratio_margin(a, b) AS student(count(a) - 1) * sqrt(ratio_variance(a, b));

-- The tokens of one text are alike, so they count for fewer than they are. With k of n in each text, this is the number
-- of independent inputs that would tell as much. Where nothing varies, a text counts as one.
CREATE MACRO effective_inputs(k, n) AS CASE
    WHEN count(n) < 2 OR sum(k) IN (0, sum(n)) THEN count(n)
    ELSE least(sum(n), sum(k) / sum(n) * (1 - sum(k) / sum(n)) / nullif(ratio_variance(k, n), 0))
END;
CREATE MACRO by_texts(k, n, side) AS greatest(0, least(1,
    wilson(sum(k) / sum(n) * effective_inputs(k, n), effective_inputs(k, n), side)
));

-- For each corpus, the 95% intervals of its rates.
CREATE VIEW _corpus_intervals AS
SELECT
    experiment,
    by_texts(n_diverged, n, -1) AS diverged_low,
    by_texts(n_diverged, n, 1) AS diverged_high,
    by_texts(n_preserved, n, -1) AS preserved_low,
    by_texts(n_preserved, n, 1) AS preserved_high,
    by_texts(n_certified, n, -1) AS certified_low,
    by_texts(n_certified, n, 1) AS certified_high
FROM (
    SELECT
        experiment,
        count(*) AS n,
        count_if(outcome = 'diverged')::DOUBLE AS n_diverged,
        count_if(preserved)::DOUBLE AS n_preserved,
        count_if(certified)::DOUBLE AS n_certified
    FROM traces
    WHERE text_row IS NOT NULL AND n_steps IS NOT NULL
    GROUP BY experiment, text_row
)
GROUP BY experiment;
