"""A classifier of images: a user's network, or one from a folder of `fpray train`."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.image.settings import Normalize
from fpray.models.classifiers.classifier import Classifier, adopt
from fpray.models.classifiers.settings import ImageModel
from fpray.models.folder import Card, load_weights, read_card
from fpray.models.locate import locate_model
from fpray.models.rounding import close

PROBE_IMAGES = 3
PROBE_SEED = 0
LAYOUT_PROBE_IMAGES = 2
ImageSettings = TypeVar("ImageSettings", bound=ImageModel)


def image_medium(settings: ImageModel) -> ImageMedium:
    """How images reach a model that has no preprocessing of its own."""
    if settings.input_shape is None:
        raise JobError("model.input_shape: a model of images from `file.py:function` needs [channels, height, width].")
    if settings.fit == "own":
        raise JobError("model.fit: only a published model has its `own`. Choose from: crop, pad, resize.")
    if settings.normalize:
        _check_normalize(settings.normalize, channels=settings.input_shape[0])
    return ImageMedium(settings.input_shape, settings.fit or "resize", settings.normalize)


def adopt_images(
    net: Any, medium: ImageMedium, settings: ImageModel, code: str = "", relayout: bool = True
) -> Classifier:
    """`adopt` a network on images of noise. With `relayout`, its weights get the fastest layout that it works in."""
    generator = torch.Generator().manual_seed(PROBE_SEED)
    noise = torch.rand(PROBE_IMAGES, *medium.shape, dtype=getattr(torch, settings.dtype), generator=generator)
    probe = medium.normalized(noise)
    model = adopt(net, medium, probe, settings.classes, code)
    if relayout:
        _try_channels_last(model.net, probe[:LAYOUT_PROBE_IMAGES])
    return model


def written_out(settings: ImageSettings, medium: ImageMedium, classes: tuple[str, ...] | None) -> ImageSettings:
    """The settings with what the model knows of itself, as a run records them."""
    settings = replace(settings, input_shape=medium.shape, normalize=medium.normalize, classes=classes)
    return replace(settings, fit="own" if medium.preprocess else medium.fit)


def load_trained(
    settings: ImageSettings, folder: Path, architectures: Mapping[str, Callable[..., nn.Module]], *sizes: str
) -> tuple[nn.Module, ImageSettings]:
    """The network in a folder from `fpray train`, and the settings as it was trained.

    Its architecture is called with the card's `input_shape` and `n_classes`, and then the keys that `sizes` names.
    """
    path = locate_model(settings.source, folder)
    card = read_card(path)
    name = str(card.get("architecture"))
    if name not in architectures:
        raise JobError(f"model.source: {path} holds a {name}, and this job needs {' or '.join(architectures)}.")

    arguments = [card[key] for key in ("input_shape", "n_classes", *sizes)]
    # A plain classifier is built without weights, as all its tensors are about to be replaced.
    with nullcontext() if sizes else torch.device("meta"):
        net = architectures[name](*arguments)
    load_weights(net, path)
    return net, _as_trained(settings, card)


def _as_trained(settings: ImageSettings, card: Card) -> ImageSettings:
    input_shape = tuple(card["input_shape"])
    normalize = None
    if card["normalize"]:
        normalize = Normalize(mean=tuple(card["normalize"]["mean"]), std=tuple(card["normalize"]["std"]))
    for key, trained_with in (("input_shape", input_shape), ("normalize", normalize)):
        if getattr(settings, key) not in (None, trained_with):
            raise JobError(f"model.{key}: the model was trained with {card[key]}. Leave this key out.")

    classes = settings.classes
    if not classes:
        classes = tuple(card["classes"]) if card["classes"] else None
    fit = settings.fit or card["fit"]
    return replace(settings, input_shape=input_shape, normalize=normalize, fit=fit, classes=classes)


def _check_normalize(normalize: Normalize, channels: int) -> None:
    for values in (normalize.mean, normalize.std):
        if isinstance(values, tuple) and len(values) not in (1, channels):
            raise JobError(f"model.normalize: {len(values)} values for {channels} channels.")


def _try_channels_last(net: nn.Module, probe: Tensor) -> None:
    """Give the network the layout in which convolutions are fastest, unless it calls `view` on their output."""
    expected = net(probe.clone())
    with suppress(RuntimeError):
        net.to(memory_format=torch.channels_last)
        if close(net(probe.clone()), expected):
            return
    for tensor in (*net.parameters(), *net.buffers()):
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
