-- The conclusion. It is defined on runs of every family, so it reads only columns that they all have.
SELECT _rates.*, 'the longest took ' || longest || ' halvings.' AS conclusion
FROM _rates LEFT JOIN (SELECT experiment, max(n_steps) AS longest FROM traces GROUP BY experiment) USING (experiment)
