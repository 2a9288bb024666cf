-- Theorem 3, whose explanation is the predicted logit's gradient: the most that it changes, over the change in a layer
-- plus that in the layer's Jacobian. The job's explainer only adds pairs. Across classes the theorem doesn't hold.
-- Nor does it apply to a network with ReLU or max pooling, whose slope can grow without bound as pairs get nearer.
WITH steepest AS (
    SELECT experiment, layer, same_class, sum(pairs)::BIGINT AS pairs, max({slope: slope, input_id: input_id, other_id: other_id, twin: twin}) AS worst
    FROM audit_slopes
    GROUP BY ALL
)
SELECT name, layer, jacobian, same_class, pairs, unnest(worst)
FROM steepest JOIN audit_layers USING (experiment, layer) JOIN experiments USING (experiment)
ORDER BY position, same_class DESC, depth;
