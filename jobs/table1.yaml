# Table 1 of "Fixed Point Explainability": three explainers on three data sets, with VGG16. It wants a GPU.
#   fpray train jobs/train-table1.yaml --out models/vgg16
#   fpray run jobs/table1.yaml --out runs/table1
#   fpray sql runs/table1 table1
kind: features
data:
  limit: 1000
cases:
  - {name: mnist, data.source: mnist, model.source: ../models/vgg16/mnist}
  - {name: fashion-mnist, data.source: fashion-mnist, model.source: ../models/vgg16/fashion-mnist}
  - {name: cifar10, data.source: cifar10, model.source: ../models/vgg16/cifar10}
sweep:
  explainer.name: [lime, shap, lrp]
