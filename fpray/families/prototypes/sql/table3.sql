-- Table 3 of "Fixed Point Explainability": one row for each model and data set, from a job that sweeps
-- `explainer.self_reference: [true, false]`. Columns that end in _no_self are without self-reference.
-- The columns that start from inputs count only the `correct` ones, which the model classifies rightly.
-- A trace's steps are the distinct prototypes that it visits.
WITH runs AS (
    SELECT
        experiment,
        position,
        run,
        errors,
        settings->>'$.model.source' AS model,
        settings->>'$.data.source' AS data,
        json_merge_patch(settings, '{"name": null, "explainer": {"self_reference": null, "start": null}}') AS all_else,
        (settings->>'$.explainer.self_reference')::BOOLEAN AS self
    FROM experiments
),
from_prototypes AS (
    SELECT experiment, count(*) AS n, count_if(self_consistent)::BIGINT AS consistent, sum(preserved::INTEGER)::BIGINT AS kept
    FROM prototypes
    GROUP BY experiment
),
from_inputs AS (
    SELECT
        experiment,
        count(prediction = label) AS inputs,
        sum((prediction = label)::INTEGER)::BIGINT AS correct,
        (count_if(preserved) FILTER (prediction = label))::BIGINT AS survived,
        min(n_steps) FILTER (prediction = label) AS fewest,
        avg(n_steps) FILTER (prediction = label) AS mean,
        max(n_steps) FILTER (prediction = label) AS most
    FROM traces
    GROUP BY experiment
)
SELECT
    model,
    data,
    max(n) AS prototypes,
    max(inputs) AS inputs,
    max(errors) AS errors,
    max(correct) AS correct,
    max(correct) / nullif(max(inputs), 0) AS accuracy,
    max(consistent) AS self_consistent,
    max(kept) FILTER (self) AS prototypes_kept,
    max(kept) FILTER (NOT self) AS prototypes_kept_no_self,
    max(survived) FILTER (self) AS inputs_kept,
    max(survived) FILTER (NOT self) AS inputs_kept_no_self,
    max(survived / correct) FILTER (self) AS inputs_kept_rate,
    max(survived / correct) FILTER (NOT self) AS inputs_kept_rate_no_self,
    max(fewest) FILTER (self) AS steps_min,
    max(mean) FILTER (self) AS steps_mean,
    max(most) FILTER (self) AS steps_max,
    max(fewest) FILTER (NOT self) AS steps_min_no_self,
    max(mean) FILTER (NOT self) AS steps_mean_no_self,
    max(most) FILTER (NOT self) AS steps_max_no_self
FROM runs JOIN from_prototypes USING (experiment) LEFT JOIN from_inputs USING (experiment)
GROUP BY run, model, data, all_else
ORDER BY min(position);
