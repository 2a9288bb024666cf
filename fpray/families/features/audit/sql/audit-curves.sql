-- beta(epsilon) and gamma(epsilon), each with the pair that gives it and the bound that Theorem 1 or 2 carries to it.
SELECT name, explanation, layer, curve, epsilon, pairs, value, bound, input_id, other_id, twin
FROM audit_curves JOIN experiments USING (experiment)
ORDER BY position, explanation DESC, depth, curve, epsilon;
