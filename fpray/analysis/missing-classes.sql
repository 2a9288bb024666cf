-- The paper's "missing dog": classes of which no input has a certificate for that class, and where their inputs end.
-- An input's class is its label, or else its first prediction. A dog that is certified as a cat doesn't count.
-- `at_most` is the upper end of the class's certified rate at 95%: few inputs prove little.
-- Settings that allow no certificate are left out.
WITH classed AS (
    SELECT
        experiment, bundle, coalesce(label, prediction) AS class, final_prediction,
        certified AND final_prediction = class AS is_own
    FROM (SELECT experiment, input_id, label, prediction, final_prediction, certified, n_steps FROM traces)
    LEFT JOIN _bundles USING (experiment, input_id)
    WHERE n_steps IS NOT NULL AND experiment IN (SELECT experiment FROM _summary WHERE certified IS NOT NULL)
),
missing AS (
    SELECT experiment, class, count(*) AS inputs, wilson(0, coalesce(nullif(count(DISTINCT bundle), 0), count(is_own)), 1) AS at_most
    FROM classed
    WHERE class IS NOT NULL
    GROUP BY experiment, class
    HAVING NOT bool_or(is_own)
)
SELECT
    name,
    class,
    classes[class + 1] AS class_name,
    missing.inputs,
    at_most,
    final_prediction AS ends_as,
    classes[final_prediction + 1] AS ends_as_name,
    count(*) / missing.inputs AS share
FROM missing JOIN classed USING (experiment, class) JOIN experiments USING (experiment)
GROUP BY position, name, class, classes, missing.inputs, at_most, final_prediction
ORDER BY position, class, share DESC, ends_as;
