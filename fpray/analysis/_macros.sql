-- Defined in every connection, for these queries and for yours.

-- Wilson's 95% interval for k successes in n trials. Unlike mean ± 2 errors, it is right near 0 and 1.
CREATE MACRO wilson(k, n, side) AS
    (k + 1.959964 ^ 2 / 2 + side * 1.959964 * sqrt(k * (n - k) / nullif(n, 0) + 1.959964 ^ 2 / 4))
    / (n + 1.959964 ^ 2);

-- Aggregates over a boolean. They leave NULL out, and so every error row.
CREATE MACRO rate(flag) AS avg(flag::INTEGER);
CREATE MACRO rate_low(flag) AS
    CASE WHEN bool_or(flag) THEN wilson(count_if(flag), count(flag), -1) WHEN count(flag) > 0 THEN 0 END;
CREATE MACRO rate_high(flag) AS
    CASE WHEN NOT bool_and(flag) THEN wilson(count_if(flag), count(flag), 1) WHEN count(flag) > 0 THEN 1 END;

-- Half the width of a mean's 95% interval, from Student's t by the Cornish-Fisher series.
CREATE MACRO student(df) AS
    CASE WHEN df = 1 THEN 12.706205 WHEN df = 2 THEN 4.302653 WHEN df > 2 THEN
        1.959964 + 2.372271 / df + 2.822499 / df ^ 2 + 2.555850 / df ^ 3 + 1.589534 / df ^ 4
    END;
CREATE MACRO margin(x) AS student(count(x) - 1) * stddev_samp(x) / sqrt(count(x));

-- The row of `steps` that holds a trace's state after k applications. Past its end, it goes round again.
CREATE MACRO step_at(k, n_steps, period) AS
    CASE WHEN k <= n_steps THEN k ELSE n_steps - period + 1 + (k - n_steps - 1) % period END;

-- The 95% interval of rate(a) - rate(b) on the same inputs, by Bonett and Price.
CREATE MACRO bonett_price(only_a, only_b, n, side) AS CASE WHEN n > 0 THEN greatest(-1, least(1,
    (only_a - only_b + side * 1.959964 * sqrt(only_a + only_b + 2 - (only_a - only_b) ^ 2 / (n + 2))) / (n + 2)
)) END;
CREATE MACRO paired(a, b) AS avg(a::INTEGER - b::INTEGER);
CREATE MACRO paired_low(a, b) AS bonett_price(count_if(a > b), count_if(b > a), count(a = b), -1);
CREATE MACRO paired_high(a, b) AS bonett_price(count_if(a > b), count_if(b > a), count(a = b), 1);

-- A value in the rows where `wanted` is true. The aggregates above take no FILTER.
CREATE MACRO among(wanted, x) AS CASE WHEN wanted THEN x END;
CREATE MACRO percent(share) AS round(100 * share)::INTEGER || '%';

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
