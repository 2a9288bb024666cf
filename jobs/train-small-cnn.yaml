# The demo's model: two convolutions and 106,000 weights. About a minute on two cores.
#   fpray train jobs/train-small-cnn.yaml --out models/small-cnn
data:
  source: fashion-mnist     # downloaded once; its test split gives the accuracy
model:
  source: small-cnn
training:
  epochs: 5
