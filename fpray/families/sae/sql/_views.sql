-- The tokens of one text are alike. For each corpus, this has what its 95% intervals need to be by texts:
-- the inflation of each rate, and the margin of each mean.
CREATE VIEW _corpora AS
SELECT
    experiment,
    rate_inflation(n_diverged, n) AS diverged_inflation,
    rate_inflation(n_preserved, n) AS preserved_inflation,
    rate_inflation(n_certified, n) AS certified_inflation,
    ratio_margin(all_steps, n) AS steps_margin,
    ratio_margin(all_sizes, n) AS final_size_margin
FROM (
    SELECT
        experiment,
        count(*) AS n,
        count_if(outcome = 'diverged') AS n_diverged,
        count_if(preserved) AS n_preserved,
        count_if(certified) AS n_certified,
        sum(n_steps) AS all_steps,
        sum(final_size) AS all_sizes
    FROM traces
    WHERE text_row IS NOT NULL AND n_steps IS NOT NULL
    GROUP BY experiment, text_row
)
GROUP BY experiment;
