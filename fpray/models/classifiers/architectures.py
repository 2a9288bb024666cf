"""The classifiers that `fpray train` makes. Each has `features` and a `head`."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from fpray.core.errors import RunError, describe
from fpray.inputs.image.decoding import Shape
from fpray.inputs.image.settings import Normalize

IMAGENET = Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
SMALL_CNN_BLOCKS = ((16,), (32,))
"""A block is some 3 x 3 convolutions, with these numbers of channels, and then a pooling that halves each side."""
SMALL_CNN_HIDDEN = 64
VGG16_BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))
VGG16_HIDDEN = 4096
VGG16_REPOSITORY = "timm/vgg16.tv_in1k"
VGG16_SMALL_SIDE = 32
"""The side of an image of which its blocks leave a single pixel."""


def small_cnn(shape: Shape, n_classes: int) -> nn.Sequential:
    """Two convolutions and two linear layers, with random weights."""
    features, n_features = _convolutions(shape, SMALL_CNN_BLOCKS)
    head = nn.Sequential(nn.Linear(n_features, SMALL_CNN_HIDDEN), nn.ReLU(), nn.Linear(SMALL_CNN_HIDDEN, n_classes))
    return nn.Sequential(OrderedDict(features=features, head=head))


def vgg16(shape: Shape, n_classes: int) -> nn.Sequential:
    """VGG16 with random weights."""
    features, n_features = _convolutions(shape, VGG16_BLOCKS)
    head = nn.Sequential(
        nn.Linear(n_features, VGG16_HIDDEN),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(VGG16_HIDDEN, VGG16_HIDDEN),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(VGG16_HIDDEN, n_classes),
    )
    return nn.Sequential(OrderedDict(features=features, head=head))


ARCHITECTURES = {"small-cnn": small_cnn, "vgg16": vgg16}


def imagenet_vgg16(shape: Shape, n_classes: int) -> nn.Sequential:
    """VGG16 as the paper trains it: ImageNet's convolutions frozen, and a head with a new last layer."""
    published = _download_vgg16()
    first_linear = published["pre_logits.fc1.weight"]
    if shape[1] == VGG16_SMALL_SIDE:
        # The usual pooling to 7 x 7 would hand this layer 49 copies of one vector, so it folds exactly.
        first_linear = first_linear.sum(dim=(2, 3))
    features = {name: tensor for name, tensor in published.items() if name.startswith("features.")}
    head = {
        "head.0.weight": first_linear.flatten(1),
        "head.0.bias": published["pre_logits.fc1.bias"],
        "head.3.weight": published["pre_logits.fc2.weight"].flatten(1),
        "head.3.bias": published["pre_logits.fc2.bias"],
        "head.6.weight": torch.zeros(n_classes, VGG16_HIDDEN),
        "head.6.bias": torch.zeros(n_classes),
    }
    with torch.device("meta"):
        net = vgg16(shape, n_classes)
    net.load_state_dict(features | head, assign=True)
    net.get_submodule("features").requires_grad_(False)
    return net


def _convolutions(shape: Shape, blocks: tuple[tuple[int, ...], ...]) -> tuple[nn.Sequential, int]:
    """The layers from an image to a flat vector, and that vector's length."""
    channels, height, width = shape
    layers = nn.Sequential()
    for block in blocks:
        for out_channels in block:
            layers.append(nn.Conv2d(channels, out_channels, kernel_size=3, padding=1))
            layers.append(nn.ReLU())
            channels = out_channels
        layers.append(nn.MaxPool2d(2))
        height //= 2
        width //= 2
    layers.append(nn.Flatten())
    return layers, channels * height * width


def _download_vgg16() -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        return load_file(hf_hub_download(VGG16_REPOSITORY, "model.safetensors"))
    except OSError as error:
        raise RunError(f"{VGG16_REPOSITORY} could not be downloaded: {describe(error)}") from error
