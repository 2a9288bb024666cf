-- Results by class: the label, or the first prediction where an input has no label.
-- As in `summary`, settings that allow no certificate have no certified rate.
WITH classed AS (
    SELECT
        experiment, coalesce(label, prediction) AS class, label, prediction, preserved, final_size, error,
        among(experiment IN (SELECT experiment FROM _summary WHERE certified IS NOT NULL), certified) AS certified
    FROM traces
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
    rate_low(certified) AS certified_low,
    rate_high(certified) AS certified_high,
    avg(final_size) AS final_size
FROM classed JOIN experiments USING (experiment)
GROUP BY position, name, class, classes
ORDER BY position, class;
