# The three VGG16 of the paper's Table 1: ImageNet's convolutions, frozen, and a head trained for 5 epochs.
#   fpray train jobs/train-table1.yaml --out models/vgg16
model:
  source: vgg16
  input_shape: [3, 32, 32]
  fit: pad                  # 28 px digits get a black border, as in the paper
training:
  epochs: 5
cases:
  - {name: mnist, data.source: mnist}
  - {name: fashion-mnist, data.source: fashion-mnist}
  # At 224 px this one wants a GPU.
  - {name: cifar10, data.source: cifar10, model.input_shape: [3, 224, 224], model.fit: resize}
