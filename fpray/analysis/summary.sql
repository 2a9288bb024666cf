-- One row for each experiment. Rates and means leave errors out.
-- A rate's 95% interval runs from its _low to its _high; a mean's is the mean ± its _margin.
SELECT
    name,
    count(input_id) AS inputs,
    count(error) AS errors,
    rate(preserved) AS preserved,
    rate_low(preserved) AS preserved_low,
    rate_high(preserved) AS preserved_high,
    rate(certified) AS certified,
    rate_low(certified) AS certified_low,
    rate_high(certified) AS certified_high,
    avg(n_steps) AS steps,
    margin(n_steps) AS steps_margin,
    avg(final_size) AS final_size,
    margin(final_size) AS final_size_margin
FROM experiments LEFT JOIN traces USING (experiment)
GROUP BY position, name
ORDER BY position;
