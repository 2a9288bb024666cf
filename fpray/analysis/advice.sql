-- The verdicts in sentences, for each model and data set: which explainer to prefer, why the others fall,
-- what recursion did, and any notes on the data. An informative explainer loses only if its lift is shown to be lower on the same inputs.
WITH judged AS MATERIALIZED (
    SELECT
        experiment, contest, has_other_footings, name, position, notes, lift, first_lift, precision, chance, recursion,
        coalesce(_lifts.verdict, 'undecided') AS verdict,
        coalesce(reason, no_lift_yet()) AS reason
    FROM _contests LEFT JOIN _lifts USING (experiment)
    WHERE experiment IN (SELECT experiment FROM _summary WHERE verdict IS NOT NULL)
),
leaders AS (
    SELECT contest, first(experiment ORDER BY lift DESC, position) AS leader
    FROM judged
    WHERE verdict = 'informative'
    GROUP BY contest
),
leading_lifts AS MATERIALIZED (
    SELECT contest, input_id, lift FROM leaders JOIN lifts ON lifts.experiment = leader
),
own_lifts AS MATERIALIZED (
    SELECT experiment, contest, input_id, lifts.lift FROM judged JOIN lifts USING (experiment)
),
leads AS (
    SELECT experiment, avg(ahead.lift - own.lift) - margin(ahead.lift - own.lift) AS lead_low
    FROM own_lifts AS own JOIN leading_lifts AS ahead USING (contest, input_id)
    GROUP BY experiment
),
placed AS (
    SELECT *, verdict = 'informative' AND NOT coalesce(lead_low > 0, false) AS is_first
    FROM judged LEFT JOIN leads USING (experiment)
),
choices AS (
    SELECT
        contest,
        count(*) AS entrants,
        list(name ORDER BY lift DESC, position) FILTER (is_first) AS firsts,
        any_value('under donors its fixed points keep the class for ' || percent(precision)
            || ', and chance masks of their size for ' || percent(chance)) FILTER (is_first) AS figures,
        bool_or(verdict <> 'undecided') AS any_decided
    FROM placed
    GROUP BY contest
),
fallen AS (
    SELECT contest, verdict, reason, list(name ORDER BY lift DESC, position) AS names
    FROM placed
    WHERE NOT is_first
    GROUP BY contest, verdict, reason
),
effects AS (
    SELECT
        contest,
        recursion,
        list(printf('%s (%.2f to %.2f)', name, first_lift, lift) ORDER BY lift DESC, position) AS names
    FROM judged
    WHERE recursion IS NOT NULL AND verdict <> 'blind'
    GROUP BY contest, recursion
),
noted AS (
    SELECT sentence, max(contest) AS contest, list(name ORDER BY position) AS names
    FROM (SELECT contest, name, position, unnest(notes) AS sentence FROM judged)
    GROUP BY sentence
),
sentences AS (
    SELECT contest, 1 AS place, 'choice' AS topic, CASE
        WHEN len(firsts) > 1 THEN 'The data can''t tell ' || listed(firsts) || ' apart: each is informative.'
        WHEN len(firsts) = 1 AND entrants > 1 THEN 'Prefer ' || firsts[1] || ': ' || figures || '.'
        WHEN len(firsts) = 1 THEN firsts[1] || ' is informative: ' || figures || '.'
        WHEN entrants > 1 AND any_decided THEN 'None of these is shown to be informative.'
    END AS sentence
    FROM choices
    UNION ALL
    SELECT contest, 2, 'others', string_agg(
        listed(names) || CASE
            WHEN verdict = 'informative' THEN if(len(names) = 1, ' has', ' have') || ' a lower lift on the same inputs'
            WHEN verdict = 'chance' THEN if(len(names) = 1, ' is', ' are') || ' not shown to beat chance masks'
            WHEN len(names) = 1 THEN ' is ' || verdict || ' (' || reason || ')'
            ELSE ' are ' || verdict || ' (for each, ' || reason || ')'
        END,
        '; ' ORDER BY list_position(['informative', 'chance', 'blind', 'undecided'], verdict), reason
    ) || '.'
    FROM fallen
    GROUP BY contest
    UNION ALL
    SELECT contest, 3, 'recursion',
        'By its lift, recursion made the explanation '
            || string_agg(recursion || ' for ' || listed(names), '; ' ORDER BY recursion) || '.'
    FROM effects
    GROUP BY contest
    UNION ALL
    SELECT contest, 4, 'shortcut', first(sentence ORDER BY lift DESC, position)
    FROM _advice JOIN judged USING (experiment)
    GROUP BY contest
    UNION ALL
    SELECT contest, 5, 'data', if(len(names) < (SELECT count(*) FROM experiments), listed(names) || ': ', '') || sentence
    FROM noted
    UNION ALL
    SELECT max(contest), 6, 'footing', 'Lifts under different baselines or background data can''t be compared, so each has its own ranking.'
    FROM judged
    HAVING bool_or(has_other_footings)
)
SELECT topic, sentence FROM sentences WHERE sentence IS NOT NULL ORDER BY contest, place, sentence;
