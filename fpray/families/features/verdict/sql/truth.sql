-- The final and the first explanations against the truth: means over the `scored` inputs, each ± its 95% margin.
-- An `empty` explanation has no precision. `iou_gain` is what recursion adds to the IoU, paired by input.
-- An experiment has its row once all its inputs have theirs in `truth_scores`.
WITH means AS (
    SELECT
        experiment,
        count(recall) AS scored,
        count(*) - count(recall) - count(error) AS without_truth,
        count(error) AS errors,
        count(recall) - count(precision) AS empty,
        avg(precision) AS precision,
        margin(precision) AS precision_margin,
        avg(recall) AS recall,
        margin(recall) AS recall_margin,
        avg(iou) AS iou,
        margin(iou) AS iou_margin,
        count(first_recall) - count(first_precision) AS first_empty,
        avg(first_precision) AS first_precision,
        margin(first_precision) AS first_precision_margin,
        avg(first_recall) AS first_recall,
        margin(first_recall) AS first_recall_margin,
        avg(first_iou) AS first_iou,
        margin(first_iou) AS first_iou_margin,
        avg(iou - first_iou) AS iou_gain,
        margin(iou - first_iou) AS iou_gain_margin,
        avg(reachable) AS reachable
    FROM truth_scores
    GROUP BY experiment
)
SELECT name, means.* EXCLUDE (experiment)
FROM means JOIN experiments USING (experiment)
WHERE scored + without_truth + means.errors = inputs
ORDER BY position;
