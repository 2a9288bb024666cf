-- For `kind: rules`: how the recursions end, and how the last rule compares with the first.
-- `changed`: the first rule did not stay. `grew`: some later rule names a column that the one before it left open.
-- `imprecise`: the last rule's measured precision is below the one that was asked for.
SELECT
    name,
    count(*) AS inputs,
    count(error) AS errors,
    rate(among(_has_rate, certified)) AS certified,
    rate_low(among(_has_rate, certified)) AS certified_low,
    rate_high(among(_has_rate, certified)) AS certified_high,
    rate(among(error IS NULL, outcome = 'cycle')) AS cycles,
    rate(n_steps > 1) AS changed,
    rate(grew) AS grew,
    rate(NOT final_precise) AS imprecise,
    avg(first_size) AS first_columns,
    avg(final_size) AS final_columns,
    avg(rule_precision) AS first_precision,
    avg(final_rule_precision) AS final_precision,
    avg(final_table_precision) AS final_table_precision,
    avg(coverage) AS first_coverage,
    avg(final_coverage) AS final_coverage
FROM (SELECT experiment, input_id, outcome, error, certified, n_steps, grew, final_size, COLUMNS('^final_(precise|rule_precision|table_precision|coverage)$') FROM traces)
LEFT JOIN (SELECT experiment, input_id, size AS first_size, rule_precision, coverage FROM steps WHERE step = 1) USING (experiment, input_id)
JOIN experiments USING (experiment)
JOIN (SELECT experiment, certified IS NOT NULL AS _has_rate FROM _summary) USING (experiment)
GROUP BY position, name
ORDER BY position;
