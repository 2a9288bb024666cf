-- The latents that drive an SAE's divergence, with the 20 largest parts first.
-- Of the `diverged` traces, `traces` escape along one eigenvector, and the figures are of those.
-- `part` is a latent's mean part in that eigenvector. A trace's parts add up to 1.
-- `takes_part` is the share of the traces in which it is among the 20 that the table `drivers` keeps. In the others
-- its part counts as 0. `entry_step` is the median of the step from which it stays active.
WITH with_drivers AS (SELECT experiment, count(DISTINCT input_id) AS traces FROM drivers GROUP BY experiment),
all_diverged AS (SELECT experiment, count(*) AS diverged FROM traces WHERE outcome = 'diverged' GROUP BY experiment),
by_latent AS (
    SELECT
        experiment,
        latent,
        sum(part) / traces AS part,
        count(*) / traces AS takes_part,
        median(entry_step) AS entry_step,
        arg_min(promoted_tokens, input_id) AS promoted_tokens,
        traces
    FROM drivers JOIN with_drivers USING (experiment)
    GROUP BY experiment, latent, traces
)
SELECT name, by_latent.* EXCLUDE (experiment), diverged
FROM by_latent JOIN all_diverged USING (experiment) JOIN experiments USING (experiment)
QUALIFY row_number() OVER (PARTITION BY experiment ORDER BY part DESC, latent) <= 20
ORDER BY position, part DESC, latent;
