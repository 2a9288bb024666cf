-- L0, explained variance and cross-entropy recovered after each number of passes through the SAE, on the sample of
-- `evaluation`. The margins are those of 95% intervals, for texts that are drawn at random.
SELECT name, _reconstruction.* EXCLUDE (experiment)
FROM _reconstruction JOIN experiments USING (experiment)
ORDER BY position, step;
