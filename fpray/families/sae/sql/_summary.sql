-- How well one pass reconstructs, beside what many passes lead to. And how often the properties survive noise of the
-- size of the SAE's error, beside how often they survive the SAE.
WITH controlled AS (
    SELECT experiment, rate(preserved) AS noise, rate_low(preserved) AS noise_low, rate_high(preserved) AS noise_high
    FROM controls
    GROUP BY experiment
),
traced AS (
    SELECT
        experiment,
        rate(has_diverged) AS diverged,
        rate_low(has_diverged) AS diverged_low,
        rate_high(has_diverged) AS diverged_high,
        median(first_kl) AS first_kl,
        count_if(outcome = 'left_out') AS left_out
    FROM (SELECT experiment, outcome, first_kl, among(n_steps IS NOT NULL, outcome = 'diverged') AS has_diverged FROM traces)
    GROUP BY experiment
),
flagged AS (SELECT experiment, count(*) AS sinks FROM sinks GROUP BY experiment),
by_step AS (
    SELECT
        experiment,
        list(l0 ORDER BY step) AS l0_by_step,
        list(explained_variance ORDER BY step) AS explained_variance_by_step,
        list(ce_recovered ORDER BY step) AS ce_recovered_by_step
    FROM _reconstruction
    GROUP BY experiment
)
SELECT
    * EXCLUDE (left_out, of_corpus) REPLACE (
        coalesce(of_corpus.diverged_low, diverged_low) AS diverged_low,
        coalesce(of_corpus.diverged_high, diverged_high) AS diverged_high,
        coalesce(of_corpus.preserved_low, preserved_low) AS preserved_low,
        coalesce(of_corpus.preserved_high, preserved_high) AS preserved_high,
        coalesce(of_corpus.certified_low, certified_low) AS certified_low,
        coalesce(of_corpus.certified_high, certified_high) AS certified_high
    ),
    nullif(concat_ws(
        ' ',
        CASE
            WHEN certified IS NULL THEN NULL
            WHEN noise IS NOT NULL THEN
                'the properties hold throughout for ' || percent(preserved)
                    || ', and under noise of the same size for ' || percent(noise) || '.'
            WHEN certified = 0 THEN 'nothing is certified.'
            ELSE 'no control ran, so the certified rate may be chance.'
        END,
        CASE
            WHEN left_out > 0 THEN 'Attention sinks are left out: ' || left_out || ' of the ' || inputs || ' tokens.'
            WHEN sinks > 0 THEN
                'The token is an attention sink, which SAEs are not meant for, in ' || sinks || ' of the ' || inputs || ' prompts.'
        END
    ), '') AS conclusion
FROM _rates
LEFT JOIN controlled USING (experiment)
LEFT JOIN (SELECT * EXCLUDE (step, texts, tokens) FROM _reconstruction WHERE step = 1) USING (experiment)
LEFT JOIN traced USING (experiment)
LEFT JOIN flagged USING (experiment)
LEFT JOIN (SELECT experiment, _corpus_intervals AS of_corpus FROM _corpus_intervals) USING (experiment)
LEFT JOIN by_step USING (experiment)
