-- A fixed point of explanations that were cut off is one for that token limit only, so the conclusion counts those.
-- Under another family, `cut_off` can be a column of the data, of any type.
-- Settings that allow no certificate have no certified rate, and the conclusion says why.
WITH cut AS (
    SELECT experiment, count_if(certified AND try_cast(cut_off AS BOOLEAN)) AS cut_off
    FROM traces
    GROUP BY experiment
),
limits AS (SELECT experiment, (settings->>'$.max_steps')::BIGINT > 1 AS is_certifiable FROM experiments)
SELECT
    _rates.* REPLACE (
        among(is_certifiable, certified) AS certified,
        among(is_certifiable, certified_low) AS certified_low,
        among(is_certifiable, certified_high) AS certified_high
    ),
    CASE
        WHEN NOT is_certifiable THEN
            'cannot be certified with `max_steps: 1`, as it takes a second step to show that an explanation stays.'
        WHEN cut_off > 0 THEN cut_off || ' of the certified traces have text that was cut off.'
    END AS conclusion
FROM _rates JOIN limits USING (experiment) LEFT JOIN cut USING (experiment)
