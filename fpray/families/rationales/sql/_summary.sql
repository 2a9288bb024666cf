-- A fixed point of explanations that were cut off is one for that token limit only, so the conclusion counts those.
-- Under another family, `cut_off` can be a column of the data, of any type.
WITH cut AS (
    SELECT experiment, count_if(certified AND try_cast(cut_off AS BOOLEAN)) AS cut_off
    FROM traces
    GROUP BY experiment
)
SELECT _rates.*, among(cut_off > 0, cut_off || ' of the certified traces have text that was cut off.') AS conclusion
FROM _rates LEFT JOIN cut USING (experiment)
