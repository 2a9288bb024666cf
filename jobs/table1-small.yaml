# The grid of Table 1 on small CNNs, with controls: about 20 minutes on two cores.
#   fpray train jobs/train-table1-small.yaml --out models/small
#   fpray run jobs/table1-small.yaml --out runs/table1-small
#   fpray sql runs/table1-small table1
kind: features
data:
  limit: 200
cases:
  - {name: mnist, data.source: mnist, model.source: ../models/small/mnist}
  - {name: fashion-mnist, data.source: fashion-mnist, model.source: ../fpray/demo/small-cnn}
  - {name: cifar10, data.source: cifar10, model.source: ../models/small/cifar10}
sweep:
  explainer.name: [lime, shap, lrp]
