"""A sparse autoencoder as a map from an activation to its reconstruction, with the code in between."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from fpray.models.device import dense


class Pass(NamedTuple):
    reconstruction: Tensor
    """(batch, width)"""
    latents: Tensor
    """(batch, slots), rising. A latent is active where its value isn't zero: top-k pads with tied zeros."""
    values: Tensor


class Autoencoder(Protocol):
    def __call__(self, z: Tensor) -> Pass: ...

    def to(self, device: torch.device) -> Self: ...


@dataclass(frozen=True, kw_only=True)
class Sae:
    """The architectures of sparsify and SAELens, in float32: bfloat16 moved the stopping step of 290 in 303."""

    activation: Literal["topk", "groupmax", "relu", "jumprelu", "gated"]
    W_enc: Tensor
    """(latents, width), like `W_dec`."""
    b_enc: Tensor
    W_dec: Tensor
    b_dec: Tensor
    shift: Tensor
    """What is taken off the input: `b_dec`, or zero."""
    k: int = 0
    threshold: Tensor | None = None
    gain: Tensor | None = None
    b_mag: Tensor | None = None
    """A gated SAE's magnitudes are `gain` times the encoder's product, plus this. `b_enc` is the gate's bias."""
    normalize: Literal["none", "constant_norm_rescale", "layer_norm"] = "none"

    def to(self, device: torch.device) -> Self:
        tensors = {f.name: value for f in fields(self) if isinstance(value := getattr(self, f.name), Tensor)}
        moved: Any = {name: tensor.to(device, torch.float32).contiguous() for name, tensor in tensors.items()}
        return replace(self, **moved)

    def centering(self) -> Self:
        """The SAE that first takes each activation's mean out, which is linear and so folds into the encoder."""
        if self.normalize == "layer_norm":
            return self
        W_enc = self.W_enc - self.W_enc.mean(1, keepdim=True)
        lost = self.W_enc.sum(1) * self.shift.mean()
        b_mag = None if self.b_mag is None or self.gain is None else self.b_mag - self.gain * lost
        return replace(self, W_enc=W_enc, b_enc=self.b_enc - lost, b_mag=b_mag)

    def __call__(self, z: Tensor) -> Pass:
        mean, scale = z.new_zeros(()), z.new_ones(())
        if self.normalize == "constant_norm_rescale":
            scale = z.norm(dim=1, keepdim=True) / z.shape[1] ** 0.5
            z = z / scale.where(scale > 0, 1)
        elif self.normalize == "layer_norm":
            mean, scale = z.mean(1, keepdim=True), z.std(1, keepdim=True)
            z = (z - mean) / (scale + 1e-5)
        latents, values = self.encode(z)
        decoded = embedding_bag(latents, self.W_dec, per_sample_weights=values, mode="sum") + self.b_dec
        return Pass(decoded * scale + mean, latents, values)

    def encode(self, z: Tensor) -> tuple[Tensor, Tensor]:
        product = dense(z - self.shift, self.W_enc)
        pre = product + self.b_enc
        if self.activation == "topk":
            latents = pre.topk(self.k, sorted=False).indices.sort().values
        elif self.activation == "groupmax":
            groups = pre.unflatten(1, (self.k, -1))
            latents = groups.argmax(2) + groups.shape[2] * torch.arange(self.k, device=z.device)
        elif self.gain is not None and self.b_mag is not None:
            return sparse((pre > 0) * (product * self.gain + self.b_mag).relu())
        else:
            return sparse(pre.relu() if self.threshold is None else pre.relu() * (pre > self.threshold))
        return latents, pre.gather(1, latents).relu()


def sparse(code: Tensor) -> tuple[Tensor, Tensor]:
    """A dense code as latents and values, in as many slots as its fullest row needs."""
    slots = max(1, int(code.count_nonzero(1).max()))
    latents = code.abs().topk(slots, sorted=False).indices.sort().values
    return latents, code.gather(1, latents)


@dataclass(frozen=True)
class Foreign:
    """Any object with `encode` and `decode`. The code is a tensor or, as sparsify's, values and indices."""

    given: Any

    def to(self, device: torch.device) -> Self:
        if isinstance(self.given, nn.Module):
            self.given.eval().to(device, torch.float32)
        return self

    def __call__(self, z: Tensor) -> Pass:
        # Only a module can be moved, so any other object works on the CPU.
        found = self._pass(z.clone() if isinstance(self.given, nn.Module) else z.to("cpu", copy=True))
        return Pass(*(tensor.to(z.device) for tensor in found))

    def _pass(self, z: Tensor) -> Pass:
        code = self.given.encode(z)
        if isinstance(code, Tensor):
            return Pass(self.given.decode(code.clone()), *sparse(code))
        latents, order = code[1].sort()
        return Pass(self.given.decode(code[0], code[1]), latents, code[0].gather(1, order))
