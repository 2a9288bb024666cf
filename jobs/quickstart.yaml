# Recursive LRP on the 1,000 Fashion-MNIST images and the small CNN that ship with fpray.
#   fpray run jobs/quickstart.yaml --out runs/quickstart
kind: features
data:
  source: ../fpray/demo/fashion-mnist-1000.parquet
model:
  source: ../fpray/demo/small-cnn
explainer:
  name: lrp
