-- Defined in every connection, for these queries and for yours.

-- The normal distribution's 97.5th percentile.
CREATE MACRO z95() AS 1.959964;

-- Wilson's 95% interval for k successes in n trials. Unlike mean ± 2 errors, it is right near 0 and 1.
CREATE MACRO wilson(k, n, side) AS
    (k + z95() ^ 2 / 2 + side * z95() * sqrt(k * (n - k) / nullif(n, 0) + z95() ^ 2 / 4))
    / (n + z95() ^ 2);

-- Aggregates over a boolean. They leave NULL out, and so every error row.
CREATE MACRO rate(flag) AS avg(flag::INTEGER);
CREATE MACRO rate_low(flag) AS
    CASE WHEN bool_or(flag) THEN wilson(count_if(flag), count(flag), -1) WHEN count(flag) > 0 THEN 0 END;
CREATE MACRO rate_high(flag) AS
    CASE WHEN NOT bool_and(flag) THEN wilson(count_if(flag), count(flag), 1) WHEN count(flag) > 0 THEN 1 END;

-- Half the width of a mean's 95% interval, from Student's t by the Cornish-Fisher series.
CREATE MACRO student(df) AS
    CASE WHEN df = 1 THEN 12.706205 WHEN df = 2 THEN 4.302653 WHEN df > 2 THEN
        z95() + 2.372271 / df + 2.822499 / df ^ 2 + 2.555850 / df ^ 3 + 1.589534 / df ^ 4
    END;
CREATE MACRO margin(x) AS student(count(x) - 1) * stddev_samp(x) / sqrt(count(x));

-- The row of `steps` that holds a trace's state after k applications. Past its end, it goes round again.
CREATE MACRO step_at(k, n_steps, period) AS
    CASE WHEN k <= n_steps THEN k ELSE n_steps - period + 1 + (k - n_steps - 1) % period END;

-- The 95% interval of rate(a) - rate(b) on the same inputs, by Bonett and Price.
CREATE MACRO bonett_price(only_a, only_b, n, side) AS CASE WHEN n > 0 THEN greatest(-1, least(1,
    (only_a - only_b + side * z95() * sqrt(only_a + only_b + 2 - (only_a - only_b) ^ 2 / (n + 2))) / (n + 2)
)) END;
CREATE MACRO paired(a, b) AS avg(a::INTEGER - b::INTEGER);
CREATE MACRO paired_low(a, b) AS bonett_price(count_if(a > b), count_if(b > a), count(a = b), -1);
CREATE MACRO paired_high(a, b) AS bonett_price(count_if(a > b), count_if(b > a), count(a = b), 1);

-- A value in the rows where `wanted` is true. The aggregates above take no FILTER.
CREATE MACRO among(wanted, x) AS CASE WHEN wanted THEN x END;

-- A share in a sentence. It has enough decimals not to read as 0% or 100% unless it is.
CREATE MACRO percent_decimals(share) AS CASE
    WHEN share > 0 AND share < 1 THEN greatest(0, ceil(round(-log10(100 * least(share, 1 - share)), 6)))::INTEGER
    ELSE 0
END;
CREATE MACRO percent(share) AS
    printf('%.' || percent_decimals(share) || 'f%%', round(100 * share::DOUBLE, percent_decimals(share)));

-- The variance of sum(a) / sum(b), where rows are drawn at random: the delta method. And half the width of its 95% interval.
CREATE MACRO ratio_variance(a, b) AS greatest(0,
    var_samp(a) - 2 * (sum(a) / sum(b)) * covar_samp(a, b) + (sum(a) / sum(b)) ^ 2 * var_samp(b)
) / count(a) / nullif(avg(b), 0) ^ 2;
CREATE MACRO ratio_margin(a, b) AS student(count(a) - 1) * sqrt(ratio_variance(a, b));

-- Inputs that were drawn in bundles, such as the tokens of a text, are alike, and count for fewer than they are.
-- `inflation` is how many of them tell as much as one independent input: the design effect. It takes a row for each
-- bundle, with the `total` of some value over its n inputs. Where nothing varies, a bundle counts as one input.
CREATE MACRO inflation(total, n, variance_of_an_input) AS CASE
    WHEN count_if(n > 0) < 2 OR variance_of_an_input = 0 THEN sum(n) / nullif(count_if(n > 0), 0)
    ELSE greatest(1, ratio_variance(total, n) * sum(n) / variance_of_an_input)
END;
CREATE MACRO rate_inflation(k, n) AS inflation(k, n, sum(k) / sum(n) * (1 - sum(k) / sum(n)));
CREATE MACRO paired_inflation(only_a, only_b, n) AS
    inflation(only_a - only_b, n, sum(only_a + only_b) / sum(n) - (sum(only_a - only_b) / sum(n)) ^ 2);

-- The intervals above, with every count divided by a `factor` of inflation. It is NULL for independent inputs.
CREATE MACRO deflated(number, factor) AS number / coalesce(any_value(factor), 1);
CREATE MACRO bundled_low(flag, factor) AS CASE
    WHEN bool_or(flag) THEN wilson(deflated(count_if(flag), factor), deflated(count(flag), factor), -1)
    WHEN count(flag) > 0 THEN 0
END;
CREATE MACRO bundled_high(flag, factor) AS CASE
    WHEN NOT bool_and(flag) THEN wilson(deflated(count_if(flag), factor), deflated(count(flag), factor), 1)
    WHEN count(flag) > 0 THEN 1
END;
CREATE MACRO bundled_paired(a, b, factor, side) AS
    bonett_price(deflated(count_if(a > b), factor), deflated(count_if(b > a), factor), deflated(count(a = b), factor), side);

-- What `summary` says of any experiment, whatever its family.
CREATE VIEW _rates AS
SELECT
    experiment,
    count(input_id) AS inputs,
    count(error) AS errors,
    rate(prediction = label) AS accuracy,
    rate(preserved) AS preserved,
    rate_low(preserved) AS preserved_low,
    rate_high(preserved) AS preserved_high,
    rate(certified) AS certified,
    rate_low(certified) AS certified_low,
    rate_high(certified) AS certified_high,
    avg(n_steps) AS steps,
    margin(n_steps) AS steps_margin,
    avg(final_size) AS final_size,
    margin(final_size) AS final_size_margin
FROM experiments LEFT JOIN traces USING (experiment)
GROUP BY experiment;

-- The fixed points that `compare` looks at: where each is in `steps`, among an experiment's first 2,000 inputs.
CREATE VIEW _final_steps AS
SELECT experiment, input_id, n_steps AS step
FROM traces
WHERE outcome = 'fixed_point' AND input_id < 2000;

-- Names in a sentence: "a", "a and b", "a, b and c". A long list is cut short.
CREATE MACRO listed(names) AS CASE
    WHEN len(names) = 1 THEN names[1]
    WHEN len(names) > 6 THEN array_to_string(names[:5], ', ') || ' and ' || (len(names) - 5) || ' more'
    WHEN len(names) > 1 THEN array_to_string(names[:-2], ', ') || ' and ' || names[-1]
END;

CREATE MACRO sufficient_precision() AS 0.9;
CREATE MACRO fewest_measured() AS 20;
CREATE MACRO fewest_tested() AS 10;
CREATE MACRO least_dependence() AS 0.05;

-- Each experiment's lift, once its whole sample is measured, and the verdict that follows. docs/verdict.md gives the rules.
-- `gain` is what recursion adds to the first explanation's lift.
-- `dependence` is how much less a mask agrees with one for another model than with a repeat of itself.
CREATE VIEW _lifts AS
WITH means AS (
    SELECT
        experiment,
        count(lift) AS measured,
        count_if(donors = 0) AS without_donors,
        avg(precision) AS precision,
        avg(chance) AS chance,
        avg(lift) AS lift,
        avg(lift) - margin(lift) AS lift_low,
        avg(lift) + margin(lift) AS lift_high,
        rate(precision >= sufficient_precision()) AS sufficient,
        avg(first_lift) AS first_lift,
        avg(lift - first_lift) AS gain,
        avg(lift - first_lift) - margin(lift - first_lift) AS gain_low,
        avg(lift - first_lift) + margin(lift - first_lift) AS gain_high,
        bool_and(lift = first_lift) AS is_as_at_first,
        count(agreement_on_repeat - agreement_on_other_model) AS tested,
        avg(agreement_on_repeat - agreement_on_other_model) AS dependence,
        margin(agreement_on_repeat - agreement_on_other_model) AS dependence_margin
    FROM lifts
    GROUP BY experiment
    HAVING count(*) = max(sample)
),
found AS (
    SELECT
        *,
        CASE
            WHEN without_donors > 0 THEN 'no donors'
            WHEN tested >= fewest_tested() AND dependence + dependence_margin < least_dependence() THEN 'blind'
            WHEN measured < fewest_measured() THEN 'few inputs'
            WHEN lift_low <= 0 THEN 'chance'
            WHEN tested < fewest_tested() THEN 'few tested'
            WHEN dependence - dependence_margin > least_dependence() THEN 'informative'
            ELSE 'maybe blind'
        END AS finding
    FROM means
)
SELECT
    * EXCLUDE (finding, without_donors, is_as_at_first),
    if(finding IN ('informative', 'chance', 'blind'), finding, 'undecided') AS verdict,
    CASE finding
        WHEN 'informative' THEN 'its fixed points keep the class more often than chance masks of their size'
        WHEN 'chance' THEN 'its fixed points are not shown to keep the class more often than chance masks of their size'
        WHEN 'blind' THEN 'it picks the same features for a model that has learnt nothing'
        WHEN 'maybe blind' THEN 'it beats chance, but its masks are not shown to depend on the model'
        WHEN 'few tested' THEN 'it beats chance, but too few of its explanations could be tested for blindness'
        WHEN 'few inputs' THEN 'a verdict takes ' || fewest_measured() || ' measured inputs'
        WHEN 'no donors' THEN 'the model gives all donors one class; add data of another to the source, or to `data.background`'
    END AS reason,
    CASE
        WHEN measured < fewest_measured() OR without_donors > 0 THEN NULL
        WHEN is_as_at_first THEN 'no different'
        WHEN gain_low > 0 THEN 'better'
        WHEN gain_high < 0 THEN 'worse'
        ELSE 'neither clearly better nor worse'
    END AS recursion
FROM found;

CREATE MACRO no_lift_yet() AS
    'it has no lift yet; to add that, run its job again with `verdict.sample` above 0, into the same folder if it has one';

-- Lifts can be ranked only among experiments on one model, the same inputs and one footing. Each such group is a contest.
CREATE VIEW _contests AS
SELECT
    experiment,
    name,
    position,
    notes,
    min(position) OVER (PARTITION BY data_digest, model_digest, footing) AS contest,
    count(DISTINCT footing) OVER (PARTITION BY data_digest, model_digest) > 1 AS has_other_footings
FROM experiments LEFT JOIN (SELECT experiment, any_value(footing) AS footing FROM lifts GROUP BY ALL) USING (experiment);
