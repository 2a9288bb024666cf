# All 10,000 Fashion-MNIST test images through LRP's three rules.
#   fpray run jobs/fashion-lrp.yaml --out runs/fashion-lrp
kind: features
data:
  source: fashion-mnist     # downloaded once
model:
  source: ../fpray/demo/small-cnn
explainer:
  name: lrp
cases:
  - {name: epsilon}
  - {name: gamma, explainer.rule: gamma}
  - {name: z+, explainer.rule: z+}
