"""The classifiers that `fpray train` makes. Each has `features` and a `head`."""

from collections import OrderedDict

import torch
from torch import nn

from fpray.core.errors import RunError, describe
from fpray.inputs.image.decoding import Shape
from fpray.inputs.image.settings import Normalize

IMAGENET = Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
VGG16_REPOSITORY = "timm/vgg16.tv_in1k"
VGG16_BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))


def small_cnn(shape: Shape, n_classes: int) -> nn.Sequential:
    channels, height, width = shape
    features = nn.Sequential(
        *(nn.Conv2d(channels, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Flatten(),
    )
    head = nn.Sequential(nn.Linear(32 * (height // 4) * (width // 4), 64), nn.ReLU(), nn.Linear(64, n_classes))
    return nn.Sequential(OrderedDict(features=features, head=head))


def vgg16(shape: Shape, n_classes: int) -> nn.Sequential:
    features, (channels, height, width) = nn.Sequential(), shape
    for block in VGG16_BLOCKS:
        for out in block:
            features.extend([nn.Conv2d(channels, out, 3, padding=1), nn.ReLU()])
            channels = out
        features.append(nn.MaxPool2d(2))
    head = nn.Sequential(
        *(nn.Linear(512 * (height // 32) * (width // 32), 4096), nn.ReLU(), nn.Dropout()),
        *(nn.Linear(4096, 4096), nn.ReLU(), nn.Dropout()),
        nn.Linear(4096, n_classes),
    )
    return nn.Sequential(OrderedDict(features=features.append(nn.Flatten()), head=head))


def imagenet_vgg16(shape: Shape, n_classes: int) -> nn.Sequential:
    """VGG16 as the paper trains it: ImageNet's convolutions frozen, and a head with a new last layer."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        weights = load_file(hf_hub_download(VGG16_REPOSITORY, "model.safetensors"))
    except OSError as error:
        raise RunError(f"{VGG16_REPOSITORY} could not be downloaded: {describe(error)}") from error
    first = weights["pre_logits.fc1.weight"]
    if shape[1] == 32:
        # At 32 px the usual pooling to 7 x 7 hands this layer 49 copies of one vector, so it folds exactly.
        first = first.sum(dim=(2, 3))
    state = {name: tensor for name, tensor in weights.items() if name.startswith("features.")} | {
        "head.0.weight": first.flatten(1),
        "head.0.bias": weights["pre_logits.fc1.bias"],
        "head.3.weight": weights["pre_logits.fc2.weight"].flatten(1),
        "head.3.bias": weights["pre_logits.fc2.bias"],
        "head.6.weight": torch.zeros(n_classes, 4096),
        "head.6.bias": torch.zeros(n_classes),
    }
    with torch.device("meta"):
        net = vgg16(shape, n_classes)
    net.load_state_dict(state, assign=True)
    net[0].requires_grad_(False)
    return net


ARCHITECTURES = {"small-cnn": small_cnn, "vgg16": vgg16}
