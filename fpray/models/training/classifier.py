"""The recipe for the image classifiers that `fpray train` makes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from fpray.core.work import InputRow
from fpray.inputs.image.decoding import Shape
from fpray.inputs.image.medium import ImageMedium
from fpray.models.classifiers.architectures import imagenet_vgg16, small_cnn
from fpray.models.device import prepare
from fpray.models.folder import Card, folder_files
from fpray.models.training.loop import Examples, fit, measured
from fpray.models.training.settings import Training


class Recipe(NamedTuple):
    """How one architecture is trained."""

    start: Callable[[Shape, int], nn.Sequential]
    """From an image's shape and the number of classes, to the network before its training."""
    learning_rate: float


RECIPES = {"small-cnn": Recipe(small_cnn, learning_rate=3e-3), "vgg16": Recipe(imagenet_vgg16, learning_rate=1e-4)}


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
) -> dict[str, bytes | Card]:
    """The files of a model folder, from `n_train` rows to learn from and the rest to test on."""
    prepare(device)
    torch.manual_seed(seed)
    recipe = RECIPES[architecture]
    net = recipe.start(medium.shape, n_classes)
    net.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    frozen, learner = _frozen_and_learning(net)
    train = Examples(rows[:n_train], medium, device, frozen)
    test = Examples(rows[n_train:], medium, device, frozen)
    fit(learner, lambda x, labels: cross_entropy(learner(x), labels), train, training, recipe.learning_rate)

    card = {"architecture": architecture, "n_classes": n_classes, **measured(learner, train, test, len(rows))}
    return folder_files(net, card)


def _frozen_and_learning(net: nn.Sequential) -> tuple[nn.Module | None, nn.Module]:
    features, head = net
    if any(parameter.requires_grad for parameter in features.parameters()):
        return None, net
    return features, head
