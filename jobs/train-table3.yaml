# The 16 models of the paper's Table 3, trained in parallel. Several hours on two cores.
#   fpray train jobs/train-table3.yaml --out models/prototypes
kind: prototypes
cases:
  - {name: protovae, model.source: protovae, training.epochs: 10}
  - {name: protodnn, model.source: protodnn, training.epochs: 40}
sweep:
  data.source: [mnist, fashion-mnist]
  model.prototypes: [10, 20, 50, 100]
