-- Each prototype, with how many traces go to it first and how many end at it.
WITH hops AS (
    SELECT experiment, prototype, count_if(step = 1) AS first_hops, count_if(step = n_steps) AS endings
    FROM steps JOIN (SELECT experiment, input_id, n_steps FROM traces) USING (experiment, input_id)
    GROUP BY experiment, prototype
)
SELECT
    name,
    prototypes.* EXCLUDE (experiment, image),
    coalesce(first_hops, 0) AS first_hops,
    coalesce(endings, 0) AS endings
FROM prototypes JOIN experiments USING (experiment) LEFT JOIN hops USING (experiment, prototype)
ORDER BY position, prototype;
