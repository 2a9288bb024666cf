"""The recipe for the image classifiers that `fpray train` makes."""

from typing import Any

import torch
from torch.nn.functional import cross_entropy

from fpray.core.work import InputRow
from fpray.inputs.image.medium import ImageMedium
from fpray.models.classifiers.architectures import imagenet_vgg16, small_cnn
from fpray.models.device import prepare
from fpray.models.training.folder import folder_files
from fpray.models.training.loop import Examples, fit, measured
from fpray.models.training.settings import Training

RECIPES = {"small-cnn": (small_cnn, 3e-3), "vgg16": (imagenet_vgg16, 1e-4)}
"""Each architecture's starting point and learning rate."""


def train_classifier(
    device: str,
    rows: list[InputRow],
    *,
    n_train: int,
    architecture: str,
    n_classes: int,
    medium: ImageMedium,
    training: Training,
    seed: int,
) -> dict[str, Any]:
    """The files of a model folder, from `n_train` rows to learn from and the rest to test on."""
    prepare(device)
    torch.manual_seed(seed)
    start, rate = RECIPES[architecture]
    net: Any = start(medium.shape, n_classes)
    net.to(device, memory_format=torch.channels_last)
    learns = any(parameter.requires_grad for parameter in net.features.parameters())
    frozen, learner = (None, net) if learns else (net.features, net.head)
    train, test = (Examples(part, medium, device, frozen) for part in (rows[:n_train], rows[n_train:]))
    fit(learner, lambda x, y: cross_entropy(learner(x), y), train, training, rate)
    card = {"architecture": architecture, "n_classes": n_classes, **measured(learner, train, test, len(rows))}
    return folder_files(net, card)
