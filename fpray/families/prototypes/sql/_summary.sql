-- Settings that allow no certificate have no certified rate, and the conclusion says why.
WITH limits AS (
    SELECT
        experiment,
        CASE
            WHEN (settings->>'$.explainer.self_reference') = 'false' THEN
                'cannot be certified without self-reference, as no prototype may follow itself.'
            WHEN (settings->>'$.explainer.start') = 'inputs' AND (settings->>'$.max_steps')::BIGINT = 1 THEN
                'cannot be certified with `max_steps: 1`, as it takes a second step to show that a prototype stays.'
        END AS conclusion
    FROM experiments
)
SELECT
    _rates.* REPLACE (
        among(conclusion IS NULL, certified) AS certified,
        among(conclusion IS NULL, certified_low) AS certified_low,
        among(conclusion IS NULL, certified_high) AS certified_high
    ),
    conclusion
FROM _rates JOIN limits USING (experiment)
