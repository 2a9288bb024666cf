-- One row for each experiment. Rates and means leave errors out.
-- A rate's 95% interval runs from its _low to its _high; a mean's is the mean ± its _margin.
-- After `certified` come the families' controls, on their sample: `controls` says what each rate is.
SELECT
    name,
    _summary.* EXCLUDE (experiment, steps, steps_margin, final_size, final_size_margin, conclusion),
    steps,
    steps_margin,
    final_size,
    final_size_margin,
    conclusion
FROM experiments JOIN _summary USING (experiment)
ORDER BY position;
