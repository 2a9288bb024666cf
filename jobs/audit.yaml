# The properties of "A Formal Approach to Explainability", for four explainers on 2,000 Fashion-MNIST images.
#   fpray audit jobs/audit.yaml --out runs/audit
kind: features
data:
  source: fashion-mnist     # downloaded once
  limit: 2000
model:
  source: ../fpray/demo/small-cnn
controls: []
cases:
  - {name: lime, explainer.name: lime}
  - {name: shap, explainer.name: shap, explainer.samples: 50}   # a quarter of the default's time
  - {name: lrp, explainer.name: lrp}
  - {name: random, explainer.name: random}
