-- How often the properties survive noise of the size of the SAE's error, beside how often they survive the SAE.
WITH controlled AS (
    SELECT experiment, rate(preserved) AS noise, rate_low(preserved) AS noise_low, rate_high(preserved) AS noise_high
    FROM controls
    GROUP BY experiment
)
SELECT
    *,
    CASE
        WHEN certified IS NULL THEN NULL
        WHEN noise IS NOT NULL THEN
            'the properties hold throughout for ' || percent(preserved)
                || ', and under noise of the same size for ' || percent(noise) || '.'
        WHEN certified = 0 THEN 'nothing is certified.'
        ELSE 'no control ran, so the certified rate may be chance.'
    END AS conclusion
FROM _rates LEFT JOIN controlled USING (experiment)
