"""A prototype model, anybody's: `encode`, `decode`, `prototypes` and, if it classifies, `forward`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self
from unittest.mock import patch

import torch
from torch import Tensor, nn

from fpray.core import usercode
from fpray.core.errors import JobError, describe
from fpray.core.fingerprint import fingerprint
from fpray.core.functions import locate_function, split_function
from fpray.families.prototypes.architectures import ARCHITECTURES, distances
from fpray.inputs.image.medium import ImageMedium
from fpray.models.classifiers.images import adopt_images, image_medium, load_trained
from fpray.models.classifiers.settings import ImageModel
from fpray.models.device import prepare


class Seen(NamedTuple):
    distances: Tensor
    """(batch, prototypes), in float64 on the CPU."""
    predictions: list[int | None]
    """None from a model that doesn't classify."""
    finite: list[bool]
    logits: Tensor | None = None


@dataclass(frozen=True)
class PrototypeModel:
    net: Any
    medium: ImageMedium
    dtype: torch.dtype
    n_classes: int | None
    classes: tuple[str, ...] | None
    digest: str
    device: str = "cpu"

    def to(self, device: str) -> Self:
        if not isinstance(self.net, nn.Module):
            return self
        prepare(device)
        return replace(self, net=_moved(self.net, device, self.dtype), device=device)

    @torch.no_grad()
    def see(self, x: Tensor) -> Seen:
        """One pass of the encoder serves for the distances and, where `forward` calls it, for the class."""
        owner, method = (self.net.encode, "forward") if isinstance(self.net.encode, nn.Module) else (self.net, "encode")
        encode, x = getattr(owner, method), x.to(self.device, self.dtype)
        z = self.net.encode(x.clone())
        found = distances(z.double(), self.net.prototypes.double()).cpu()
        if self.n_classes is None:
            return Seen(found, [None] * len(x), found.isfinite().all(1).tolist())

        def remembered(given: Tensor, *others: Any, **named: Any) -> Any:
            return z if given is x and not (others or named) else encode(given, *others, **named)

        with patch.object(owner, method, remembered):
            logits = self.net(x).cpu()
        return Seen(
            found, logits.argmax(1).tolist(), (found.isfinite().all(1) & logits.isfinite().all(1)).tolist(), logits
        )


def _moved(net: Any, device: str, dtype: torch.dtype) -> Any:
    if isinstance(net, nn.Module):
        net.eval().requires_grad_(False).to(device, dtype)
    if "prototypes" in vars(net):  # Neither a parameter nor a buffer.
        net.prototypes = net.prototypes.detach().to(device, dtype)
    return net


def load_model(settings: ImageModel, folder: Path) -> PrototypeModel:
    if not split_function(settings.source):
        return adopt_model(*load_trained(settings, folder, ARCHITECTURES, "n_prototypes"))
    net, code = usercode.build(*locate_function(settings.source, folder, "model.source"), "model.source")
    return adopt_model(net, settings, code)


def adopt_model(net: Any, settings: ImageModel, code: str = "") -> PrototypeModel:
    if missing := [name for name in ("encode", "decode", "prototypes") if not hasattr(net, name)]:
        raise JobError(
            f"model.source: a prototype model has `encode`, `decode` and `prototypes`. This lacks `{missing[0]}`."
        )
    if not isinstance(net.prototypes, Tensor) or net.prototypes.ndim < 2 or not len(net.prototypes):
        raise JobError("model.source: `prototypes` must be a tensor with one row for each prototype.")
    medium = image_medium(settings)
    dtype = getattr(torch, settings.dtype)
    _moved(net, "cpu", dtype)
    _check_autoencoder(net, medium, dtype)
    if isinstance(net, nn.Module) and type(net).forward is not nn.Module.forward:
        classifier = adopt_images(net, medium, settings, code, relayout=False)
        if classifier.net is not net:
            raise JobError("model.source: the model ends in a softmax. Return the logits before it.")
        return PrototypeModel(net, medium, dtype, classifier.n_classes, settings.classes, classifier.digest)
    return PrototypeModel(net, medium, dtype, None, settings.classes, fingerprint(net, code + medium.identity))


@torch.no_grad()
def _check_autoencoder(net: Any, medium: ImageMedium, dtype: torch.dtype) -> None:
    def attempt(name: str, argument: Tensor) -> Tensor:
        try:
            first, second = (getattr(net, name)(argument.clone()) for _ in range(2))
        except Exception as error:
            raise JobError(f"model.source: on {list(argument.shape)}, `{name}` raised {describe(error)}") from error
        if not isinstance(first, Tensor):
            raise JobError(f"model.source: `{name}` must return one tensor, not a {type(first).__name__}.")
        if not torch.allclose(first, second, equal_nan=True):
            raise JobError(f"model.source: `{name}` changes from call to call. A VAE should return its mean.")
        return first

    z = attempt(
        "encode", medium.normalized(torch.linspace(0, 1, 2, dtype=dtype).view(2, 1, 1, 1).expand(2, *medium.shape))
    )
    if len(z) != 2 or z[0].numel() != net.prototypes[0].numel():
        raise JobError(
            f"model.source: `encode` gives an image the shape {list(z.shape[1:])}, "
            f"but a prototype has {list(net.prototypes.shape[1:])}."
        )
    decoded = attempt("decode", net.prototypes)
    if decoded.shape != (len(net.prototypes), *medium.shape):
        raise JobError(
            f"model.source: the decoder's output doesn't fit the encoder: `decode` gives a prototype the shape "
            f"{list(decoded.shape[1:])}, and `encode` takes {list(medium.shape)}."
        )
