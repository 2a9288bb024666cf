"""An image classifier with all that is needed to feed it."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from fpray.data.images import Fit, Shape
from fpray.errors import JobError, describe
from fpray.models import usercode
from fpray.models.architectures import ARCHITECTURES
from fpray.models.device import prepare
from fpray.models.fingerprint import fingerprint
from fpray.models.folder import load_weights, read_card
from fpray.models.settings import ImageModel, Normalize, locate_model, split_function
from fpray.models.shortcuts import forward_only

ACTIVATIONS_PER_BATCH = {"cpu": 3_000_000, "cuda": 500_000_000}
"""A CPU is fastest while a batch stays in its cache; a GPU while it is kept full."""


@dataclass(frozen=True)
class Inputs:
    """How images reach a network."""

    shape: Shape
    fit: Fit = "resize"
    normalize: Normalize | None = None

    def normalized(self, images: Tensor) -> Tensor:
        """From images in [0, 1] to what the network receives."""
        return (images - self._column(images, "mean")) / self._column(images, "std") if self.normalize else images

    def pixels(self, x: Tensor) -> Tensor:
        """The other way."""
        return x * self._column(x, "std") + self._column(x, "mean") if self.normalize else x

    def written_into(self, settings: ImageModel, classes: tuple[str, ...] | None) -> ImageModel:
        return replace(settings, input_shape=self.shape, normalize=self.normalize, fit=self.fit, classes=classes)

    def _column(self, like: Tensor, name: str) -> Tensor:
        return like.new_tensor(getattr(self.normalize, name)).view(-1, 1, 1)


@dataclass(frozen=True)
class Classifier:
    net: nn.Module
    """From normalized images to logits, frozen and in evaluation mode."""
    inputs: Inputs
    dtype: torch.dtype
    n_classes: int
    classes: tuple[str, ...] | None
    activations: int
    """The numbers that its layers produce for one image: a measure of both time and memory."""
    digest: str
    probe: list[float]
    """Its first logits for a fixed image of noise."""
    device: str = "cpu"

    @cached_property
    def batch_size(self) -> int:
        return max(8, min(4096, ACTIVATIONS_PER_BATCH["cpu" if self.device == "cpu" else "cuda"] // self.activations))

    @cached_property
    def forward_only(self) -> nn.Module:
        return forward_only(self.net)

    def to(self, device: str) -> Self:
        prepare(device)
        return replace(self, net=self.net.to(device), device=device)

    def tensor(self, images: Any) -> Tensor:
        """Decoded images, as the network receives them."""
        return self.inputs.normalized(torch.as_tensor(images).to(self.device, self.dtype))

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        # A copy, as a network may well change its input in place.
        return torch.cat([self.forward_only(batch.clone()) for batch in x.split(self.batch_size)])

    @torch.enable_grad()
    def gradients(self, x: Tensor, target: Tensor, forward: Any = None) -> Tensor:
        """Of each row's target logit, with respect to that row."""
        found = []
        for batch, classes in zip(x.split(self.batch_size), target.split(self.batch_size), strict=True):
            batch = batch.detach().requires_grad_()
            logits = (forward or self.net)(batch.clone())
            found.append(torch.autograd.grad(logits.gather(1, classes[:, None]).sum(), batch)[0])
        return torch.cat(found)


def load_classifier(settings: ImageModel, folder: Path) -> Classifier:
    path = locate_model(settings.source, folder)
    if function := split_function(settings.source):
        net, code = usercode.build(path, function[1], "model.source")
        return adopt(net, settings, code)

    card = read_card(path)
    if card.get("architecture") not in ARCHITECTURES:
        raise JobError(f"model.source: {path} holds a {card.get('architecture')}, which is not a classifier.")
    with torch.device("meta"):
        net = ARCHITECTURES[card["architecture"]](card["input_shape"], card["n_classes"])
    load_weights(net, path)
    return adopt(net, as_trained(settings, card))


def as_trained(settings: ImageModel, card: dict[str, Any]) -> ImageModel:
    """The settings, completed from a model folder's card."""
    normalize = card["normalize"] and Normalize(**{key: tuple(v) for key, v in card["normalize"].items()})
    trained: dict[str, Any] = {"input_shape": tuple(card["input_shape"]), "normalize": normalize}
    for key, value in trained.items():
        if getattr(settings, key) not in (None, value):
            raise JobError(f"model.{key}: the model was trained with {card[key]}. Leave this key out.")
    classes = settings.classes or (card["classes"] and tuple(card["classes"]))
    return replace(settings, fit=settings.fit or card["fit"], classes=classes, **trained)


def adopt(net: Any, settings: ImageModel, code: str = "", relayout: bool = True) -> Classifier:
    """Take a network over, once it has shown that it maps images to logits, and always the same."""
    if not isinstance(net, nn.Module) or isinstance(net, torch.jit.ScriptModule):
        raise JobError(f"model.source: the model must be a plain torch module, not a {type(net).__name__}.")
    assert settings.input_shape is not None
    inputs = Inputs(settings.input_shape, settings.fit or "resize", settings.normalize)
    dtype = getattr(torch, settings.dtype)
    net = net.eval().requires_grad_(False).to("cpu", dtype)
    noise = torch.rand(3, *inputs.shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    if inputs.normalize:
        _check_normalize(inputs.normalize, inputs.shape[0])
    probe = inputs.normalized(noise)
    logits, activations = _try(net, probe)
    _check_logits(net, probe, logits)
    if settings.classes and len(settings.classes) != logits.shape[1]:
        raise JobError(f"model.classes: {len(settings.classes)} names for {logits.shape[1]} outputs.")
    digest = fingerprint(net, f"{code}{inputs}")
    net = _channels_last(net, probe, logits) if relayout else net
    return Classifier(
        net, inputs, dtype, logits.shape[1], settings.classes, activations, digest, logits[0, :16].tolist()
    )


def _check_normalize(normalize: Normalize, channels: int) -> None:
    for values in (normalize.mean, normalize.std):
        if isinstance(values, tuple) and len(values) not in (1, channels):
            raise JobError(f"model.normalize: {len(values)} values for {channels} channels.")


def _try(net: nn.Module, probe: Tensor) -> tuple[Any, int]:
    sizes = [probe.numel()]

    def count(module: nn.Module, inputs: Any, output: Any) -> None:
        sizes.append(output.numel() if isinstance(output, Tensor) else 0)

    hooks = [layer.register_forward_hook(count) for layer in net.modules() if not any(layer.children())]
    try:
        return net(probe.clone()), sum(sizes) // len(probe)
    except Exception as error:
        shape = list(probe.shape[1:])
        raise JobError(f"model.source: on `model.input_shape` {shape} the model raised {describe(error)}") from error
    finally:
        for hook in hooks:
            hook.remove()


def _check_logits(net: nn.Module, probe: Tensor, logits: Any) -> None:
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(probe) or logits.shape[1] < 2:
        found = f"the shape {list(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
        raise JobError(
            f"model.source: for {len(probe)} images the model must return one tensor of logits, "
            f"[{len(probe)}, classes] with two classes or more, but it returned {found}."
        )
    for probabilities in (logits, logits.exp()):
        if (probabilities >= 0).all() and ((probabilities.sum(1) - 1).abs() < 1e-5).all():
            raise JobError("model.source: the model ends in a softmax. Return the logits before it.")
    if (alone := _try(net, probe[:1])[0]).shape != logits[:1].shape:
        raise JobError(f"model.source: for one image the model returns {list(alone.shape)}. Look for a `squeeze()`.")
    if not _close(net(probe.clone()), logits) or not _close(alone, logits[:1]):
        raise JobError(
            "model.source: the model's output for an image changes from call to call, or with the rest of "
            "the batch. Look for dropout or batch norm that ignores `self.training`."
        )


def _close(found: Tensor, expected: Tensor) -> bool:
    scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(found, expected, rtol=0, atol=1e-4 * scale, equal_nan=True)


def _channels_last(net: nn.Module, probe: Tensor, logits: Tensor) -> nn.Module:
    """The layout in which convolutions are fastest, unless the network calls `view` on their output."""
    layout: Any = net.to
    try:
        if _close(layout(memory_format=torch.channels_last)(probe.clone()), logits):
            return net
    except RuntimeError:
        pass
    for tensor in (*net.parameters(), *net.buffers()):
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return net


def copied(net: Any) -> Any:
    """For a network that the caller goes on using: theirs keeps its mode, device and gradients."""
    # deepcopy refuses a tensor that was computed from others, as the old weight_norm leaves behind.
    layers = net.modules() if isinstance(net, nn.Module) else ()
    held = (value for layer in layers for value in vars(layer).values() if isinstance(value, Tensor))
    return copy.deepcopy(net, {id(tensor): tensor.detach().clone() for tensor in held})
