"""A prototype model, anybody's: it has `encode`, `decode`, `prototypes` and, if it classifies, `forward`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from fpray.core import usercode
from fpray.core.errors import JobError, describe
from fpray.core.fingerprint import fingerprint
from fpray.core.functions import locate_function, split_function
from fpray.core.swapping import swapped
from fpray.families.prototypes.architectures import ARCHITECTURES, distances
from fpray.inputs.image.medium import ImageMedium
from fpray.models.classifiers.images import adopt_images, image_medium, load_trained
from fpray.models.classifiers.settings import ImageModel
from fpray.models.device import prepare


class Encoded(NamedTuple):
    """What a model makes of a batch of images."""

    distances: Tensor
    """(batch, prototypes), in float64 on the CPU."""
    predictions: list[int | None]
    """None from a model that doesn't classify."""
    finite: list[bool]
    """Are all of the image's distances and logits finite?"""
    logits: Tensor | None = None


@dataclass(frozen=True)
class PrototypeModel:
    """A network that has passed the checks of `adopt_model`, with what is known of it."""

    net: Any
    """It may be a user's object, and need not be a torch module."""
    medium: ImageMedium
    dtype: torch.dtype
    n_classes: int | None
    """None if it doesn't classify."""
    classes: tuple[str, ...] | None
    digest: str
    device: str = "cpu"

    def to(self, device: str) -> Self:
        """The model on this device. Only a torch module can be moved, so any other object stays on the CPU."""
        if not isinstance(self.net, nn.Module):
            return self
        prepare(device)
        _freeze_and_move(self.net, device, self.dtype)
        return replace(self, device=device)

    @torch.no_grad()
    def encode(self, x: Tensor) -> Encoded:
        """Encode normalized images. That one pass serves for the distances and, if it can, for the classes."""
        x = x.to(self.device, self.dtype)
        z = self.net.encode(x.clone())
        to_prototypes = distances(z.double(), self.net.prototypes.double()).cpu()
        finite = to_prototypes.isfinite().all(1)
        if self.n_classes is None:
            return Encoded(to_prototypes, [None] * len(x), finite.tolist())

        logits = self._logits(x, z).cpu()
        finite &= logits.isfinite().all(1)
        return Encoded(to_prototypes, logits.argmax(1).tolist(), finite.tolist(), logits)

    def _logits(self, x: Tensor, z: Tensor) -> Tensor:
        """Run `forward`. If that calls `encode` on `x` itself, it gets `z` without a second pass."""
        # A module's child can't be replaced by a function, but the child's `forward` can.
        encode_is_module = isinstance(self.net.encode, nn.Module)
        owner = self.net.encode if encode_is_module else self.net
        method = "forward" if encode_is_module else "encode"
        encode = getattr(owner, method)

        def encode_or_recall(images: Tensor, *arguments: Any, **options: Any) -> Any:
            if images is x and not arguments and not options:
                return z
            return encode(images, *arguments, **options)

        with swapped(owner, method, encode_or_recall):
            return self.net(x)


def load_model(settings: ImageModel, folder: Path) -> PrototypeModel:
    """The model of `model.source`: a folder from `fpray train`, or `file.py:function`."""
    if not split_function(settings.source):
        net, settings = load_trained(settings, folder, ARCHITECTURES, "n_prototypes")
        return adopt_model(net, settings)
    path, function = locate_function(settings.source, folder, "model.source")
    built = usercode.build(path, function, "model.source")
    return adopt_model(built.value, settings, built.digest)


def adopt_model(net: Any, settings: ImageModel, code: str = "") -> PrototypeModel:
    """Check a network and make it ready, in place. `code` is the digest of the user's code that built it."""
    _check_parts(net)
    medium = image_medium(settings)
    dtype = getattr(torch, settings.dtype)
    _freeze_and_move(net, "cpu", dtype)
    _check_encoder(net, medium, dtype)
    _check_decoder(net, medium)

    classifies = isinstance(net, nn.Module) and type(net).forward is not nn.Module.forward
    if not classifies:
        digest = fingerprint(net, code + medium.identity)
        return PrototypeModel(net, medium, dtype, None, settings.classes, digest)

    classifier = adopt_images(net, medium, settings, code, relayout=False)
    if classifier.net is not net:  # It was wrapped, to get at its logits.
        raise JobError("model.source: the model ends in a softmax. Return the logits before it.")
    return PrototypeModel(net, medium, dtype, classifier.n_classes, settings.classes, classifier.digest)


def _freeze_and_move(net: Any, device: str, dtype: torch.dtype) -> None:
    if isinstance(net, nn.Module):
        net.eval().requires_grad_(False).to(device, dtype)
    if "prototypes" in vars(net):  # Neither a parameter nor a buffer, so torch has left it behind.
        net.prototypes = net.prototypes.detach().to(device, dtype)


def _check_parts(net: Any) -> None:
    for name in ("encode", "decode", "prototypes"):
        if not hasattr(net, name):
            raise JobError(
                f"model.source: a prototype model has `encode`, `decode` and `prototypes`. This lacks `{name}`."
            )
    if not isinstance(net.prototypes, Tensor) or net.prototypes.ndim < 2 or len(net.prototypes) == 0:
        raise JobError("model.source: `prototypes` must be a tensor with one row for each prototype.")


def _check_encoder(net: Any, medium: ImageMedium, dtype: torch.dtype) -> None:
    black_and_white = torch.tensor([0, 1], dtype=dtype).view(-1, 1, 1, 1).expand(-1, *medium.shape)
    z = _try_method(net, "encode", medium.normalized(black_and_white))
    if len(z) != len(black_and_white) or z[0].numel() != net.prototypes[0].numel():
        raise JobError(
            f"model.source: `encode` gives an image the shape {list(z.shape[1:])}, "
            f"but a prototype has {list(net.prototypes.shape[1:])}."
        )


def _check_decoder(net: Any, medium: ImageMedium) -> None:
    decoded = _try_method(net, "decode", net.prototypes)
    if decoded.shape != (len(net.prototypes), *medium.shape):
        raise JobError(
            f"model.source: the decoder's output doesn't fit the encoder: `decode` gives a prototype the shape "
            f"{list(decoded.shape[1:])}, and `encode` takes {list(medium.shape)}."
        )


@torch.no_grad()
def _try_method(net: Any, name: str, argument: Tensor) -> Tensor:
    """What the method returns. It is refused unless that is one tensor, and the same at a second call."""
    method = getattr(net, name)
    try:
        first = method(argument.clone())
        second = method(argument.clone())
    except Exception as error:
        raise JobError(f"model.source: on {list(argument.shape)}, `{name}` raised {describe(error)}") from error
    if not isinstance(first, Tensor):
        raise JobError(f"model.source: `{name}` must return one tensor, not a {type(first).__name__}.")
    if not torch.allclose(first, second, equal_nan=True):
        raise JobError(f"model.source: `{name}` changes from call to call. A VAE should return its mean.")
    return first
