"""A classifier of images: a user's network, or one from a folder of `fpray train`."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.image.settings import Normalize
from fpray.models.classifiers.classifier import Classifier, adopt
from fpray.models.classifiers.outputs import close
from fpray.models.classifiers.settings import ImageModel
from fpray.models.locate import locate_model
from fpray.models.training.folder import load_weights, read_card

S = TypeVar("S", bound=ImageModel)


def written_out(settings: S, medium: ImageMedium, classes: tuple[str, ...] | None) -> S:
    """The settings with what the model knows of itself, as a run records them."""
    fit: Any = "own" if medium.preprocess else medium.fit
    return replace(settings, input_shape=medium.shape, normalize=medium.normalize, fit=fit, classes=classes)


def load_trained(settings: S, folder: Path, architectures: dict[str, Any], *sizes: str) -> tuple[nn.Module, S]:
    """The network in a folder from `fpray train`, built from its card's `sizes`, and the settings as trained."""
    card = read_card(path := locate_model(settings.source, folder))
    if card.get("architecture") not in architectures:
        raise JobError(
            f"model.source: {path} holds a {card.get('architecture')}, and this job needs {' or '.join(architectures)}."
        )
    with torch.device("meta") if not sizes else nullcontext():
        net = architectures[card["architecture"]](*(card[key] for key in ("input_shape", "n_classes", *sizes)))
    load_weights(net, path)
    return net, as_trained(settings, card)


def as_trained(settings: S, card: dict[str, Any]) -> S:
    """The settings, completed from a model folder's card."""
    normalize = card["normalize"] and Normalize(**{key: tuple(v) for key, v in card["normalize"].items()})
    trained: dict[str, Any] = {"input_shape": tuple(card["input_shape"]), "normalize": normalize}
    for key, value in trained.items():
        if getattr(settings, key) not in (None, value):
            raise JobError(f"model.{key}: the model was trained with {card[key]}. Leave this key out.")
    classes = settings.classes or (card["classes"] and tuple(card["classes"]))
    return replace(settings, fit=settings.fit or card["fit"], classes=classes, **trained)


def image_medium(settings: ImageModel) -> ImageMedium:
    if settings.input_shape is None:
        raise JobError("model.input_shape: a model of images from `file.py:function` needs [channels, height, width].")
    if settings.fit == "own":
        raise JobError("model.fit: only a published model has its `own`. Choose from: crop, pad, resize.")
    if settings.normalize:
        _check_normalize(settings.normalize, settings.input_shape[0])
    return ImageMedium(settings.input_shape, settings.fit or "resize", settings.normalize)


def adopt_images(
    net: Any, medium: ImageMedium, settings: ImageModel, code: str = "", relayout: bool = True
) -> Classifier:
    noise = torch.rand(
        3, *medium.shape, dtype=getattr(torch, settings.dtype), generator=torch.Generator().manual_seed(0)
    )
    model = adopt(net, medium, probe := medium.normalized(noise), settings.classes, code)
    return replace(model, net=_channels_last(model.net, probe[:2])) if relayout else model


def _check_normalize(normalize: Normalize, channels: int) -> None:
    for values in (normalize.mean, normalize.std):
        if isinstance(values, tuple) and len(values) not in (1, channels):
            raise JobError(f"model.normalize: {len(values)} values for {channels} channels.")


def _channels_last(net: nn.Module, probe: Tensor) -> nn.Module:
    """The layout in which convolutions are fastest, unless the network calls `view` on their output."""
    layout: Any = net.to
    logits = net(probe.clone())
    try:
        if close(layout(memory_format=torch.channels_last)(probe.clone()), logits):
            return net
    except RuntimeError:
        pass
    for tensor in (*net.parameters(), *net.buffers()):
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return net
