# What `fpray demo` runs: three explainers, and random scores for them to beat.
kind: features
data:
  source: fashion-mnist-1000.parquet
  limit: 400
model:
  source: small-cnn
sweep:
  explainer.name: [lime, shap, lrp, random]
