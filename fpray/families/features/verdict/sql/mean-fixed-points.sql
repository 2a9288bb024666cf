-- The mean fixed point of each predicted class, over the verdict's sample. The rows without a class are of all inputs.
-- `kept` is the mean share of a place that is kept, and `live` the share that was there to keep.
SELECT name, class, means.inputs, place, live, kept
FROM _mean_fixed_points AS means JOIN experiments USING (experiment)
WHERE kept > 0
ORDER BY position, class NULLS FIRST, kept DESC, place;
