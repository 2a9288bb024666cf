-- How well one pass reconstructs, beside what many passes lead to. And how often the properties survive noise of the
-- size of the SAE's error, beside how often they survive the SAE.
WITH noise_by_text AS (
    SELECT experiment, count_if(preserved) AS k, count(preserved) AS n
    FROM (SELECT experiment, input_id, preserved FROM controls WHERE preserved IS NOT NULL)
    JOIN (SELECT experiment, input_id, text_row FROM traces WHERE text_row IS NOT NULL) USING (experiment, input_id)
    GROUP BY experiment, text_row
),
controlled AS (
    SELECT
        experiment,
        rate(preserved) AS noise,
        bundled_low(preserved, factor) AS noise_low,
        bundled_high(preserved, factor) AS noise_high
    FROM (SELECT experiment, preserved FROM controls)
    LEFT JOIN (SELECT experiment, rate_inflation(k, n) AS factor FROM noise_by_text GROUP BY ALL) USING (experiment)
    GROUP BY experiment
),
traced AS (
    SELECT
        experiment,
        rate(has_diverged) AS diverged,
        bundled_low(has_diverged, diverged_inflation) AS diverged_low,
        bundled_high(has_diverged, diverged_inflation) AS diverged_high,
        median(first_kl) AS first_kl,
        count_if(outcome = 'left_out') AS left_out,
        CASE WHEN count(_corpora.experiment) > 0 THEN {
            preserved_low: bundled_low(preserved, preserved_inflation),
            preserved_high: bundled_high(preserved, preserved_inflation),
            certified_low: bundled_low(certified, certified_inflation),
            certified_high: bundled_high(certified, certified_inflation),
            steps_margin: any_value(steps_margin),
            final_size_margin: any_value(final_size_margin)
        } END AS by_texts
    FROM (
        SELECT experiment, outcome, preserved, certified, first_kl, among(n_steps IS NOT NULL, outcome = 'diverged') AS has_diverged
        FROM traces
    )
    LEFT JOIN _corpora USING (experiment)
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
    * EXCLUDE (left_out, by_texts) REPLACE (
        coalesce(by_texts.preserved_low, preserved_low) AS preserved_low,
        coalesce(by_texts.preserved_high, preserved_high) AS preserved_high,
        coalesce(by_texts.certified_low, certified_low) AS certified_low,
        coalesce(by_texts.certified_high, certified_high) AS certified_high,
        if(by_texts IS NULL, steps_margin, by_texts.steps_margin) AS steps_margin,
        if(by_texts IS NULL, final_size_margin, by_texts.final_size_margin) AS final_size_margin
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
LEFT JOIN by_step USING (experiment)
