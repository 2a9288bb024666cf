"""A sparse autoencoder as a map from an activation to its reconstruction, with the code in between."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from fpray.core.errors import JobError
from fpray.models.linear import dense

ActivationFunction = Literal["topk", "groupmax", "relu", "jumprelu", "gated"]
Normalization = Literal["none", "constant_norm_rescale", "layer_norm"]

LAYER_NORM_EPSILON = 1e-5
"""As in SAELens."""
SPARSE_SHARE = 1 / 16
"""With more of its latents active, as after a divergence, one product decodes faster than looking each up."""
ALWAYS_SPARSE = 4096


class SparseCode(NamedTuple):
    """The latents that a batch uses, and their values. Both are (batch, slots), and the latents rise in each row.

    A latent is active only where its value isn't zero: top-k pads a row with tied zeros.
    """

    latents: Tensor
    values: Tensor

    @classmethod
    def from_dense(cls, code: Tensor) -> Self:
        """From a value for every latent, to as many slots as the fullest row needs."""
        most_active = int(code.count_nonzero(1).max())
        latents = _largest(code.abs(), max(1, most_active))
        return cls(latents, code.gather(1, latents))


def _largest(scores: Tensor, count: int) -> Tensor:
    """The positions of each row's largest scores, in rising order of position."""
    positions = scores.topk(count, sorted=False).indices
    return positions.sort().values


class Pass(NamedTuple):
    """What one pass through an autoencoder gives. `latents` and `values` are those of a `SparseCode`."""

    reconstruction: Tensor
    """(batch, width)"""
    latents: Tensor
    values: Tensor


class Autoencoder(Protocol):
    """What the recursion needs of an SAE."""

    def __call__(self, z: Tensor) -> Pass:
        """Encode and decode activations of the shape (batch, width)."""

    def to(self, device: torch.device) -> Self:
        """The autoencoder that works on this device, in float32."""

    def centering(self) -> "Autoencoder":
        """The one that first takes each activation's mean out."""

    def without(self, latents: Sequence[int]) -> Self:
        """The one in which these latents are set to zero, once the active ones have been chosen."""


@dataclass(frozen=True, kw_only=True)
class Sae:
    """The architectures of sparsify and SAELens.

    It works in float32, because bfloat16 moved the stopping step of 290 traces in 303.
    """

    activation: ActivationFunction
    W_enc: Tensor
    """(latents, width), like `W_dec`."""
    b_enc: Tensor
    """In a gated SAE, this is the gate's bias."""
    W_dec: Tensor
    b_dec: Tensor
    shift: Tensor
    """What is taken off the input: `b_dec`, or zero."""
    k: int = 0
    """How many latents `topk` and `groupmax` choose."""
    threshold: Tensor | None = None
    """What each latent of a `jumprelu` has to exceed."""
    gain: Tensor | None = None
    """A gated SAE's magnitudes are this times the encoder's product, plus `b_mag`."""
    b_mag: Tensor | None = None
    normalize: Normalization = "none"
    """What is done to the input, and undone on the reconstruction."""
    switches: Tensor | None = None
    """0 for each latent that is ablated, and 1 for the others."""

    def to(self, device: torch.device) -> Self:
        fields = dict(vars(self))
        for name, value in fields.items():
            if isinstance(value, Tensor):
                fields[name] = value.to(device, torch.float32).contiguous()
        return replace(self, **fields)

    def without(self, latents: Sequence[int]) -> Self:
        _check_numbers(latents, len(self.b_enc))
        switches = torch.ones_like(self.b_enc)
        switches[list(latents)] = 0
        return replace(self, switches=switches)

    def centering(self) -> Autoencoder:
        """Taking the mean out is linear, and so folds into an encoder that gets its input as it is."""
        if self.normalize == "layer_norm":  # It takes the mean out already.
            return self
        if self.normalize != "none":
            return Centred(self)
        W_enc = self.W_enc - self.W_enc.mean(1, keepdim=True)
        # The new weights take the shift's mean out too, which the biases make up for.
        shift_mean_product = self.W_enc.sum(1) * self.shift.mean()
        b_enc = self.b_enc - shift_mean_product
        b_mag = None
        if self.gain is not None and self.b_mag is not None:
            b_mag = self.b_mag - self.gain * shift_mean_product
        return replace(self, W_enc=W_enc, b_enc=b_enc, b_mag=b_mag)

    def __call__(self, z: Tensor) -> Pass:
        mean = z.new_zeros(())
        scale = z.new_ones(())
        if self.normalize == "constant_norm_rescale":
            scale = z.norm(dim=1, keepdim=True) / z.shape[1] ** 0.5
            z = z / scale.where(scale > 0, 1)
        elif self.normalize == "layer_norm":
            mean = z.mean(1, keepdim=True)
            scale = z.std(1, keepdim=True)
            z = (z - mean) / (scale + LAYER_NORM_EPSILON)

        latents, values = self.encode(z)
        if self.switches is not None:
            values = values * self.switches[latents]
        decoded = self._sum_of_directions(latents, values) + self.b_dec
        return Pass(decoded * scale + mean, latents, values)

    def _sum_of_directions(self, latents: Tensor, values: Tensor) -> Tensor:
        n_latents = len(self.W_dec)
        if latents.shape[1] <= max(ALWAYS_SPARSE, SPARSE_SHARE * n_latents):
            return embedding_bag(latents, self.W_dec, per_sample_weights=values, mode="sum")
        code = values.new_zeros(len(values), n_latents).scatter_(1, latents, values)
        return code @ self.W_dec

    def encode(self, z: Tensor) -> SparseCode:
        """The code of activations that have been normalized already."""
        product = dense(z - self.shift, self.W_enc)
        preactivations = product + self.b_enc
        if self.activation == "topk":
            latents = _largest(preactivations, self.k)
        elif self.activation == "groupmax":
            latents = _largest_of_each_group(preactivations, self.k)
        else:
            return SparseCode.from_dense(self._dense_code(product, preactivations))
        return SparseCode(latents, preactivations.gather(1, latents).relu())

    def _dense_code(self, product: Tensor, preactivations: Tensor) -> Tensor:
        # The gates multiply, where `torch.where` would hide that a value is no longer finite.
        if self.gain is not None and self.b_mag is not None:
            gate = preactivations > 0
            magnitudes = (product * self.gain + self.b_mag).relu()
            return gate * magnitudes
        if self.threshold is not None:
            gate = preactivations > self.threshold
            return preactivations.relu() * gate
        return preactivations.relu()


def _largest_of_each_group(scores: Tensor, n_groups: int) -> Tensor:
    """Cut each row into equal groups, and give the position in the row of each group's largest score."""
    groups = scores.unflatten(1, (n_groups, -1))
    group_starts = groups.shape[2] * torch.arange(n_groups, device=scores.device)
    return groups.argmax(2) + group_starts


@dataclass(frozen=True)
class Foreign:
    """A user's object with `encode` and `decode`. Its code is a tensor or, as sparsify's, values and indices."""

    sae: Any
    ablated: Sequence[int] = ()

    def centering(self) -> Autoencoder:
        return Centred(self)

    def without(self, latents: Sequence[int]) -> Self:
        return replace(self, ablated=latents)

    def to(self, device: torch.device) -> Self:
        if isinstance(self.sae, nn.Module):
            self.sae.eval().to(device, torch.float32)
        return self

    def __call__(self, z: Tensor) -> Pass:
        # Only a module can be moved, so any other object works where it is. Either may write to what it gets.
        device = z.device if isinstance(self.sae, nn.Module) else _device_of(self.sae)
        result = self._encode_and_decode(z.to(device, copy=True))
        return Pass(*(tensor.to(z.device) for tensor in result))

    def _encode_and_decode(self, z: Tensor) -> Pass:
        code = self.sae.encode(z)
        ablated = torch.tensor(self.ablated, dtype=torch.long, device=z.device)
        if isinstance(code, Tensor):
            _check_numbers(self.ablated, code.shape[1])
            code = code.index_fill(1, ablated, 0)
            reconstruction = self.sae.decode(code.clone())
            return Pass(reconstruction, *SparseCode.from_dense(code))

        indices = code[1]
        values = code[0].masked_fill(torch.isin(indices, ablated), 0)
        latents, order = indices.sort()
        reconstruction = self.sae.decode(values, indices)
        return Pass(reconstruction, latents, values.gather(1, order))


@dataclass(frozen=True)
class Centred:
    """An autoencoder whose activations have their means taken out first."""

    inner: Autoencoder

    def __call__(self, z: Tensor) -> Pass:
        return self.inner(z - z.mean(1, keepdim=True))

    def to(self, device: torch.device) -> Self:
        return replace(self, inner=self.inner.to(device))

    def centering(self) -> Self:
        return self

    def without(self, latents: Sequence[int]) -> Self:
        return replace(self, inner=self.inner.without(latents))


def _device_of(sae: Any) -> torch.device:
    """The GPU that one of the object's own tensors or modules is on, and otherwise the CPU."""
    for attribute in getattr(sae, "__dict__", {}).values():
        tensors = attribute.parameters() if isinstance(attribute, nn.Module) else [attribute]
        for tensor in tensors:
            if isinstance(tensor, Tensor) and not tensor.is_cpu:
                return tensor.device
    return torch.device("cpu")


def _check_numbers(latents: Sequence[int], n_latents: int) -> None:
    if max(latents, default=0) >= n_latents:
        raise JobError(f"explainer.ablate: there is no latent {max(latents)}. The SAE's are 0 to {n_latents - 1}.")
