-- The audit of each experiment's first explanation and its final one.
--   error              Definition 4: how often the best probe misses the model's class, from the explanation;
--   random_mask_error  the same from a random mask of that size, and `majority_error` of the best constant guess;
--   remainder_error    Definition 5: the same from what the explanation leaves out;
--   shared_bits        an estimate of the least that the explanation and the remainder have in common;
--   beta, gamma        Definitions 1 and 2 at the logits, in typical distances: lower bounds. See `audit-layers`.
WITH blocks AS (
    SELECT
        experiment,
        sum(inputs + left_out) AS seen,
        sum(left_out) AS left_out,
        count(*) AS blocks,
        count(refusal) AS refused,
        min(refusal) AS refusal
    FROM audit_blocks
    GROUP BY experiment
),
guesses AS (
    SELECT
        experiment,
        bool_or(among(explanation = 'first', from_explanation <> prediction)) AS before,
        bool_or(among(explanation = 'final', from_explanation <> prediction)) AS after
    FROM audit_guesses
    GROUP BY experiment, input_id
),
changes AS (
    SELECT experiment, paired(after, before) AS change, paired_low(after, before) AS change_low, paired_high(after, before) AS change_high
    FROM guesses
    GROUP BY experiment
),
kept AS (
    SELECT
        experiment,
        avg(among(step = least(n_steps, 1), size)) AS first_size,
        avg(among(step = n_steps, size)) AS final_size,
        count_if(step = 0 AND outcome = 'step_limit') AS unsettled
    FROM (SELECT experiment, input_id, n_steps, outcome FROM traces) JOIN steps USING (experiment, input_id)
    GROUP BY experiment
),
twins AS (SELECT experiment, count(error) AS failed FROM audit_twins GROUP BY experiment)
SELECT
    name,
    explanation,
    CASE explanation WHEN 'first' THEN first_size WHEN 'final' THEN final_size END AS size,
    held_out,
    error, error_low, error_high,
    random_mask_error, random_mask_error_low, random_mask_error_high,
    majority_error,
    remainder_error, remainder_error_low, remainder_error_high,
    shared_bits,
    beta,
    gamma,
    CASE
        WHEN seen IS NULL THEN 'not audited yet. `fpray audit` does that, for a features job.'
        WHEN explanation IS NULL THEN refusal || '.'
        WHEN explanation = 'final' THEN concat_ws(
            '; ',
            CASE
                WHEN change_low > 0 THEN 'recursion makes the class harder to read from the explanation'
                WHEN change_high < 0 THEN 'recursion makes the class easier to read from the explanation'
                ELSE 'recursion is not shown to change how well the class can be read'
            END || format(' (error {:+.3f} [{:+.3f}, {:+.3f}])', change, change_low, change_high),
            CASE
                WHEN lead_low > 0 THEN 'the final one tells more than a random mask of its size'
                WHEN lead_high < 0 THEN 'the final one tells less than a random mask of its size'
                ELSE 'the final one is not shown to differ from a random mask of its size'
            END,
            among(shared_bits IS NULL, 'too few inputs are held out to estimate shared bits'),
            among(unsettled > 0, unsettled || ' final masks are no fixed points, as max_steps came first'),
            among(left_out > 0, left_out || ' inputs are left out, as errors or for a missing value'),
            among(failed > 0, failed || ' twins are errors'),
            among(refused > 0, 'in ' || refused || ' of ' || blocks || ' blocks ' || refusal),
            among(seen < inputs, 'only ' || seen || ' of ' || inputs || ' inputs are audited so far')
        ) || '.'
    END AS conclusion
FROM experiments
LEFT JOIN blocks USING (experiment)
LEFT JOIN changes USING (experiment)
LEFT JOIN kept USING (experiment)
LEFT JOIN twins USING (experiment)
LEFT JOIN audit_validity USING (experiment)
LEFT JOIN (FROM audit_equivalence WHERE layer = 'logits') USING (experiment, explanation)
ORDER BY position, explanation DESC;
