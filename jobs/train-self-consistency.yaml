# Does a reward for self-consistency cost accuracy? Each model with the term and without it.
#   fpray train jobs/train-self-consistency.yaml --out models/self-consistency
kind: prototypes
data:
  source: fashion-mnist
cases:
  - {name: protodnn, model.source: protodnn, training.epochs: 8}
  - {name: protovae, model.source: protovae, training.epochs: 4}
sweep:
  seed: [0, 1, 2]
  model.prototypes: [50, 100]
  training.self_consistency: [0, 1]
