-- Definitions 1 to 3 in each layer, in units of the typical distance. All are lower bounds, and smaller is better.
--   beta         how far apart in the layer two inputs can be whose explanations are within a half;
--   gamma        how far apart two explanations can be whose inputs are within a half in the layer;
--   equivalence  the larger of the two.
-- `lipschitz` is an upper bound for the stretch from the layer before, or `unbounded` says why there is none.
SELECT name, explanation, layer, width, beta, beta_pairs, gamma, gamma_pairs, equivalence, typical_g, typical_f, lipschitz, unbounded
FROM audit_equivalence JOIN audit_layers USING (experiment, layer) JOIN experiments USING (experiment)
ORDER BY position, explanation DESC, depth;
