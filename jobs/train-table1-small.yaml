# The two small CNNs that jobs/table1-small.yaml needs beside the shipped one.
#   fpray train jobs/train-table1-small.yaml --out models/small
model:
  source: small-cnn
cases:
  - {name: mnist, data.source: mnist, training.epochs: 3}
  - {name: cifar10, data: {source: cifar10, limit: 8000}, training: {epochs: 15, test_limit: 2000}}
