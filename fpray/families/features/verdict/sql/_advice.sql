-- A sentence for each informative experiment whose fixed points gather in one place. docs/verdict.md gives the rule.
-- A small patch of an image can lie across four squares, so there the best square is held against the fifth.
WITH ranked AS (
    SELECT
        experiment,
        class,
        inputs,
        first(place ORDER BY kept DESC, place) AS place,
        list(kept ORDER BY kept DESC) AS shares,
        (sum(kept) - max(kept)) / nullif(sum(live) - arg_max(live, kept), 0) AS kept_elsewhere
    FROM _mean_fixed_points
    GROUP BY experiment, class, inputs
),
described AS (
    SELECT ranked.*, name, classes, (settings->>'$.explainer.features') AS features
    FROM ranked JOIN experiments USING (experiment) JOIN _lifts USING (experiment)
    WHERE verdict = 'informative'
),
gathered AS (
    SELECT *
    FROM described
    WHERE shares[1] - greatest(kept_elsewhere, shares[if(features IN ('words', 'columns'), 2, 5)]) >= 0.2 + 1 / sqrt(inputs)
    QUALIFY row_number() OVER (PARTITION BY experiment ORDER BY class IS NULL DESC, shares[1] DESC, class) = 1
)
SELECT
    experiment,
    'The fixed points of ' || name
        || coalesce(' for class ' || coalesce(classes[class + 1], class::VARCHAR), '')
        || ' gather ' || CASE features
            WHEN 'words' THEN 'on the word “' || place || '”'
            WHEN 'columns' THEN 'on the column “' || place || '”'
            ELSE 'in one small place, ' || place
        END
        || ' (' || percent(shares[1]) || ' kept). If that is not a real cause, the model has a shortcut.' AS sentence
FROM gathered
