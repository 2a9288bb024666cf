# A ResNet from the hub on two photographs, in folders that are named for ImageNet's classes.
#   fpray run jobs/photos.yaml --out runs/photos
kind: features
data: {source: examples/photos}
model: {source: "timm:resnet18.a1_in1k"}
cases:
  - {name: lrp, explainer: {name: lrp, rule: gamma, features: patches}}
  - {name: deeplift, explainer: {name: DeepLift, features: patches}}
  - {name: grad-cam, explainer: {name: LayerGradCam, features: patches}}
