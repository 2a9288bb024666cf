-- Macros, and views of what an audit stores, defined in every connection. docs/audit.md says what each number is.

-- Aggregates: entropy, and the mutual information of two classes. Counting alone finds information between independent
-- ones, so both have Miller and Madow's correction. That is far too little with under five rows a cell, which give NULL.
CREATE MACRO bits(x) AS entropy(x) + (count(DISTINCT x) - 1) / (2 * count(x) * ln(2));
CREATE MACRO shared_bits(a, b) AS CASE WHEN count(a) >= 5 * count(DISTINCT a) * count(DISTINCT b) THEN
    greatest(0, least(bits(a) + bits(b) - bits((a::BIGINT << 32) + b::BIGINT), bits(a), bits(b)))
END;
CREATE MACRO binary_entropy(p) AS CASE WHEN p IN (0, 1) THEN 0 ELSE -p * log2(p) - (1 - p) * log2(1 - p) END;

-- Theorem 4 of "A Formal Approach to Explainability": an epsilon0-valid explanation of a class of share p is
-- (epsilon, alpha)-complete. This is the square of the printed alpha, and NULL where the theorem is silent.
CREATE MACRO theorem4_alpha(p, epsilon0, epsilon) AS
    CASE WHEN epsilon0 < 0.5 AND binary_entropy(p) > epsilon + 2 * sqrt(epsilon0) THEN
        ((sqrt(1 + binary_entropy(p) * (binary_entropy(p) - epsilon - 2 * sqrt(epsilon0))) - 1) / binary_entropy(p)) ^ 2
    END;

-- Definitions 1 and 2, as step functions: `value` is the worst among the `pairs` that are within `epsilon`.
-- `bound` is what Theorem 1 carries down from the layer before, or Theorem 2 up from the layer after.
CREATE VIEW audit_curves AS
WITH cells AS (
    SELECT experiment, explanation, layer, curve, epsilon, sum(pairs) AS pairs, max({value: value, input_id: input_id, other_id: other_id, twin: twin}) AS worst
    FROM audit_pairs
    WHERE curve IN ('beta', 'gamma')
    GROUP BY ALL
),
layers AS (
    SELECT experiment, layer, depth, lipschitz, lead(lipschitz) OVER (PARTITION BY experiment ORDER BY depth) AS onward
    FROM audit_layers
),
measured AS (
    SELECT * EXCLUDE (pairs, worst), (sum(pairs) OVER so_far)::BIGINT AS pairs, max(worst) OVER so_far AS worst
    FROM cells JOIN layers USING (experiment, layer)
    WINDOW so_far AS (PARTITION BY experiment, explanation, layer, curve ORDER BY epsilon)
)
SELECT
    experiment, explanation, layer, depth, curve, epsilon, pairs,
    worst.value AS value,
    (
        SELECT max(other.worst.value) * CASE here.curve WHEN 'beta' THEN here.lipschitz ELSE 1 END
        FROM measured AS other
        WHERE other.experiment = here.experiment AND other.explanation = here.explanation AND other.curve = here.curve
            AND other.depth = here.depth + CASE here.curve WHEN 'beta' THEN -1 ELSE 1 END
            -- Up to the grid's next point, of which there are four in an octave.
            AND other.epsilon <= here.epsilon * CASE here.curve WHEN 'beta' THEN 1 ELSE here.onward * 2 ^ 0.2499999 END
    ) AS bound,
    worst.input_id AS input_id, worst.other_id AS other_id, worst.twin AS twin
FROM measured AS here;

-- Definition 2's second-order form: the worst among the pairs within `epsilon` in a layer and `epsilon1` in its Jacobian.
CREATE VIEW audit_second_order AS
WITH cells AS (
    SELECT experiment, explanation, layer, epsilon, epsilon1, sum(pairs) AS pairs, max({value: value, input_id: input_id, other_id: other_id, twin: twin}) AS worst
    FROM audit_pairs
    WHERE curve = 'second order'
    GROUP BY ALL
),
measured AS (
    SELECT experiment, explanation, layer, here.epsilon, here.epsilon1, sum(closer.pairs)::BIGINT AS pairs, max(closer.worst) AS worst
    FROM cells AS here JOIN cells AS closer USING (experiment, explanation, layer)
    WHERE closer.epsilon <= here.epsilon AND closer.epsilon1 <= here.epsilon1
    GROUP BY ALL
)
SELECT * EXCLUDE (worst), unnest(worst) FROM measured;

-- Definition 3 at one point. `beta`: the farthest apart in a layer that two inputs with near explanations are.
-- `gamma`: the other way round. Both are in units of the typical distance, and near is half of that.
CREATE VIEW audit_equivalence AS
SELECT
    experiment, explanation, layer,
    max(beta) AS beta, sum(beta_pairs)::BIGINT AS beta_pairs,
    max(gamma) AS gamma, sum(gamma_pairs)::BIGINT AS gamma_pairs,
    among(max(beta) + max(gamma) IS NOT NULL, greatest(max(beta), max(gamma))) AS equivalence,
    median(typical_g) AS typical_g, median(typical_f) AS typical_f
FROM audit_scales
GROUP BY experiment, explanation, layer;

-- Definitions 4 and 5: the held-out errors of the best probes, by what they were shown.
CREATE VIEW audit_validity AS
WITH wrong AS (
    SELECT
        experiment, explanation, prediction, from_explanation, from_remainder,
        from_explanation <> prediction AS own,
        from_random_mask <> prediction AS chance,
        from_remainder <> prediction AS rest,
        from_input <> prediction AS whole
    FROM audit_guesses
)
SELECT
    experiment, explanation,
    count(*) AS held_out,
    rate(own) AS error, rate_low(own) AS error_low, rate_high(own) AS error_high,
    rate(chance) AS random_mask_error, rate_low(chance) AS random_mask_error_low, rate_high(chance) AS random_mask_error_high,
    1 - list_max(map_values(histogram(prediction))) / count(*) AS majority_error,
    rate(whole) AS input_error,
    paired(chance, own) AS lead, paired_low(chance, own) AS lead_low, paired_high(chance, own) AS lead_high,
    rate(rest) AS remainder_error, rate_low(rest) AS remainder_error_low, rate_high(rest) AS remainder_error_high,
    shared_bits(from_explanation, from_remainder) AS shared_bits,
    bits(from_remainder) AS guess_bits,
    bits(prediction) AS class_bits
FROM wrong
GROUP BY experiment, explanation;
