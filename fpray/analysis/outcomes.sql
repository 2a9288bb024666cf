-- How the recursions ended. `share` is of the inputs that have a trace.
SELECT
    name,
    outcome,
    count(*) AS inputs,
    nullif(count(n_steps), 0) / sum(count(n_steps)) OVER (PARTITION BY position) AS share,
    rate(preserved) AS preserved,
    avg(n_steps) AS steps
FROM traces JOIN experiments USING (experiment)
GROUP BY position, name, outcome
ORDER BY position, count(*) DESC, outcome;
