-- For a job with `checks: [monotone, minimal]`.
-- `monotone` is the share of nested pairs A ⊆ B with ε(A) ⊆ ε(B), as a mean over inputs. Theorems 1 and 2 assume 1.
-- `minimal` is the share of fixed points, among those where the properties hold, from which no single feature can go.
-- `removable` is the mean share of their features that can, each on its own.
SELECT
    name,
    count(*) AS inputs,
    sum(nested_pairs)::BIGINT AS nested_pairs,
    avg(monotone_pairs / nullif(nested_pairs, 0)) AS monotone,
    margin(monotone_pairs / nullif(nested_pairs, 0)) AS monotone_margin,
    count(minimal) AS fixed_points,
    rate(minimal) AS minimal,
    rate_low(minimal) AS minimal_low,
    rate_high(minimal) AS minimal_high,
    avg(removable / final_size) AS removable
FROM checks JOIN (SELECT experiment, input_id, final_size FROM traces) USING (experiment, input_id) JOIN experiments USING (experiment)
GROUP BY position, name
ORDER BY position;
