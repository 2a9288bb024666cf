-- Theorem 4, for each predicted class against the rest, on the held-out inputs. `error` is the explanation's.
-- From its upper end, the theorem makes the explanation (epsilon, alpha)-complete for each epsilon below `epsilon_limit`;
-- `alpha` is the most that it gives, as epsilon nears 0. A remainder that errs less must share more than epsilon bits.
WITH binary_guesses AS (
    SELECT
        experiment, explanation, class,
        prediction = class AS truth,
        from_explanation = class AS own,
        from_remainder = class AS rest
    FROM audit_guesses JOIN (SELECT DISTINCT experiment, prediction AS class FROM audit_guesses) USING (experiment)
),
measured AS (
    SELECT
        experiment, explanation, class,
        rate(truth) AS share,
        rate(own <> truth) AS error, rate_low(own <> truth) AS error_low, rate_high(own <> truth) AS error_high,
        rate(rest <> truth) AS remainder_error, rate_low(rest <> truth) AS remainder_error_low, rate_high(rest <> truth) AS remainder_error_high,
        shared_bits(own, rest) AS shared_bits,
        bits(rest) AS guess_bits
    FROM binary_guesses
    GROUP BY experiment, explanation, class
)
SELECT
    name,
    measured.* EXCLUDE (experiment),
    theorem4_alpha(share, error_high, 0) AS alpha,
    among(alpha IS NOT NULL, binary_entropy(share) - 2 * sqrt(error_high)) AS epsilon_limit
FROM measured JOIN experiments USING (experiment)
ORDER BY position, explanation DESC, class;
