-- Results by class: the label, or the first prediction where an input has no label.
-- As in `summary`, settings that allow no certificate have no certified rate.
WITH classed AS (
    SELECT
        experiment, input_id, coalesce(label, prediction) AS class, label, prediction, preserved, final_size, error,
        among(experiment IN (SELECT experiment FROM _summary WHERE certified IS NOT NULL), certified) AS certified
    FROM traces
),
bundled AS (
    SELECT experiment, class, rate_inflation(k, n) AS factor
    FROM (
        SELECT experiment, class, count_if(certified) AS k, count(certified) AS n
        FROM classed JOIN _bundles USING (experiment, input_id)
        WHERE certified IS NOT NULL
        GROUP BY experiment, class, bundle
    )
    GROUP BY experiment, class
)
SELECT
    name,
    class,
    classes[class + 1] AS class_name,
    count(*) AS inputs,
    count(error) AS errors,
    rate(prediction = label) AS accuracy,
    rate(preserved) AS preserved,
    rate(certified) AS certified,
    bundled_low(certified, factor) AS certified_low,
    bundled_high(certified, factor) AS certified_high,
    avg(final_size) AS final_size
FROM classed JOIN experiments USING (experiment) LEFT JOIN bundled USING (experiment, class)
GROUP BY position, name, class, classes
ORDER BY position, class;
