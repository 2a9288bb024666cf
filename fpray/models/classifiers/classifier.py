"""A classifier with all that is needed to feed it, once it has shown that it behaves like one."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
from PIL.Image import Image
from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.core.fingerprint import fingerprint
from fpray.core.work import Failure
from fpray.inputs.image.decoding import Fit, Floats, Shape, decode, to_picture
from fpray.inputs.image.settings import Normalize
from fpray.models.classifiers.chain import Chain, as_chain
from fpray.models.classifiers.outputs import checked, close
from fpray.models.classifiers.settings import ImageModel
from fpray.models.device import prepare
from fpray.models.locate import locate_model
from fpray.models.training.folder import load_weights, read_card

S = TypeVar("S", bound=ImageModel)
ACTIVATIONS_PER_BATCH = {"cpu": 4_600_000, "cuda": 500_000_000}
"""A CPU is fastest while a batch stays in its cache; a GPU while it is kept full."""


@dataclass(frozen=True)
class Inputs:
    """How images reach a network."""

    shape: Shape
    fit: Fit = "resize"
    normalize: Normalize | None = None
    own: Callable[[Image], Tensor] | None = field(default=None, repr=False)
    """A published model's own way from a picture to `shape`, in [0, 1]."""

    def decode(self, stored: Any) -> Floats | Failure:
        if self.own is None:
            return decode(stored, self.shape, self.fit)
        image = decode(stored, None, self.fit)
        return image if isinstance(image, Failure) else self.own(to_picture(image).convert("RGB")).numpy()

    def normalized(self, images: Tensor) -> Tensor:
        """From images in [0, 1] to what the network receives."""
        return (images - self._column(images, "mean")) / self._column(images, "std") if self.normalize else images

    def pixels(self, x: Tensor) -> Tensor:
        """The other way."""
        return x * self._column(x, "std") + self._column(x, "mean") if self.normalize else x

    def written_into(self, settings: S, classes: tuple[str, ...] | None) -> S:
        fit: Any = "own" if self.own else self.fit
        return replace(settings, input_shape=self.shape, normalize=self.normalize, fit=fit, classes=classes)

    def _column(self, like: Tensor, name: str) -> Tensor:
        return like.new_tensor(getattr(self.normalize, name)).view(-1, 1, 1)


@dataclass(frozen=True)
class Classifier:
    net: nn.Module
    """From a batch of tensors to logits, frozen and in evaluation mode."""
    inputs: Any
    """How images, texts or rows become those tensors."""
    dtype: torch.dtype
    n_classes: int
    classes: tuple[str, ...] | None
    activations: int
    """The numbers that its layers produce for one input: a measure of both time and memory."""
    digest: str
    probe: list[float]
    """Its first logits for a fixed input."""
    device: str = "cpu"
    aliases: dict[str, int] = field(default_factory=dict)
    """Other names for its classes."""
    differentiable: bool = True

    @cached_property
    def batch_size(self) -> int:
        fitting = ACTIVATIONS_PER_BATCH["cpu" if self.device == "cpu" else "cuda"] // self.activations
        # Weights too large for any cache are read once a batch, so a batch should outweigh them.
        outweighing = 2 * sum(weight.numel() for weight in self.net.parameters()) // self.activations
        return min(4096, max(8, fitting, min(128, outweighing)))

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @cached_property
    def chain(self) -> Chain | None:
        return as_chain(self.net) if self.device == "cpu" else None

    def to(self, device: str) -> Self:
        prepare(device)
        return replace(self, net=self.net.to(device), device=device)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "chain"}

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        # A copy, as a network may well change its input in place.
        forward = self.chain.logits if self.chain else lambda batch: self.net(batch.clone())
        return torch.cat([forward(batch) for batch in x.split(self.batch_size)])

    def gradients(self, x: Tensor, target: Tensor, forward: Any = None) -> Tensor:
        """Of each row's target logit, with respect to that row."""
        return self.differentiate(x, target, forward)[0]

    def differentiate(self, x: Tensor, target: Tensor, forward: Any = None) -> tuple[Tensor, Tensor]:
        """The gradients, and the logits that came up on the way."""
        way = self.chain.gradients if self.chain and not forward else partial(_by_autograd, forward or self.net)
        gradients, logits = zip(*map(way, x.split(self.batch_size), target.split(self.batch_size)), strict=True)
        return torch.cat(gradients), torch.cat(logits)


@torch.enable_grad()
def _by_autograd(forward: Any, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    logits = forward((x := x.detach().requires_grad_()).clone())
    return torch.autograd.grad(logits.gather(1, target[:, None]).sum(), x)[0], logits.detach()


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


def image_inputs(settings: ImageModel) -> Inputs:
    if settings.input_shape is None:
        raise JobError("model.input_shape: a model of images from `file.py:function` needs [channels, height, width].")
    if settings.fit == "own":
        raise JobError("model.fit: only a published model has its `own`. Choose from: crop, pad, resize.")
    if settings.normalize:
        _check_normalize(settings.normalize, settings.input_shape[0])
    return Inputs(settings.input_shape, settings.fit or "resize", settings.normalize)


def adopt_images(net: Any, inputs: Inputs, settings: ImageModel, code: str = "", relayout: bool = True) -> Classifier:
    noise = torch.rand(
        3, *inputs.shape, dtype=getattr(torch, settings.dtype), generator=torch.Generator().manual_seed(0)
    )
    model = adopt(net, inputs, probe := inputs.normalized(noise), settings.classes, code)
    return replace(model, net=_channels_last(model.net, probe[:2])) if relayout else model


def adopt(net: Any, inputs: Any, probe: Tensor, classes: tuple[str, ...] | None, code: str = "") -> Classifier:
    """Take a network over, once it has shown that it maps `probe` to logits, and always the same."""
    if not isinstance(net, nn.Module) or isinstance(net, torch.jit.ScriptModule):
        raise JobError(f"model.source: the model must be a plain torch module, not a {type(net).__name__}.")
    net, logits, activations = checked(net.eval().requires_grad_(False).to("cpu", probe.dtype), probe)
    if classes and len(classes) != logits.shape[1]:
        raise JobError(f"model.classes: {len(classes)} names for {logits.shape[1]} outputs.")
    digest = fingerprint(net, f"{code}{inputs}")
    model = Classifier(net, inputs, probe.dtype, logits.shape[1], classes, activations, digest, logits[0, :16].tolist())
    try:
        model.gradients(probe[:1], logits[:1].argmax(1))
    except RuntimeError:
        return replace(model, differentiable=False)
    return model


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
