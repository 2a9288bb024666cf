-- The figures behind each verdict, over the `measured` inputs of its sample. `lift` is `precision` less `chance`.
-- `gain` is `lift` less that of the first explanation, with a paired 95% interval: what recursion adds.
-- `dependence` is how much less a mask agrees with one for an untrained model than with a repeat, over `tested` inputs.
SELECT name, _lifts.* EXCLUDE (experiment, reason, recursion)
FROM _lifts JOIN _contests USING (experiment)
ORDER BY contest, lift DESC, position;
