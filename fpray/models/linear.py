"""Linear layers through oneDNN, which on AMD processors is twice as fast as torch's default, MKL.

Each weight is first tried against torch, in the process that uses it. One that fails is left to torch.
"""

import weakref
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from fpray.models.rounding import close, passes_check
from fpray.models.torch_internals import onednn_linear, onednn_ordered

PROBE_ROWS = 4
FAST_PATH = "oneDNN's linear layer"
Net = TypeVar("Net", bound=nn.Module)

_passed_check: dict[int, bool] = {}
"""By the `id` of each living weight that has been tried. An attribute of its layer would change the fingerprint."""


def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch's `linear`, through oneDNN where that applies and has shown itself right for this weight."""
    if _suits_onednn(x) and _suits_onednn(weight) and _is_trusted(weight, bias):
        return onednn_linear(x, weight, bias)
    return functional.linear(x, weight, bias)


def unchecked_dense(x: Tensor, weight: Tensor) -> Tensor:
    """As `dense`, for a `weight` that is new at every call. The caller has to check the result against torch."""
    if _suits_onednn(x) and _suits_onednn(weight):
        return onednn_linear(x, weight, None)
    return functional.linear(x, weight)


def packed(weight: Tensor, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """`dense` with a copy of the weight in oneDNN's own order, which it would otherwise make at every call."""
    if _suits_onednn(weight):
        fast = _PackedLinear(weight, bias)
        if _agrees_with_torch(fast, weight, bias):
            return fast
    return partial(functional.linear, weight=weight, bias=bias)


class _PackedLinear:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight = weight
        self.bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        # The weight is ordered at the first call, which is the check's, so that a failure there is caught too.
        if not self.weight.is_mkldnn:
            self.weight = onednn_ordered(self.weight)
        return onednn_linear(x, self.weight, self.bias)


class Dense(nn.Linear):
    """An `nn.Linear` that runs through `dense`. Its name is hashed into experiments' ids, and must not change."""

    def forward(self, input: Tensor) -> Tensor:
        return dense(input, self.weight, self.bias)


def with_dense_layers(net: Net) -> Net:
    """Turn each `nn.Linear` of the network into a `Dense`, in place."""
    for layer in net.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Dense
    return net


def _suits_onednn(tensor: Tensor) -> bool:
    if tensor.requires_grad or tensor.numel() == 0:
        return False
    return tensor.is_cpu and tensor.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def _is_trusted(weight: Tensor, bias: Tensor | None) -> bool:
    key = id(weight)
    if key not in _passed_check:
        _passed_check[key] = _agrees_with_torch(partial(onednn_linear, weight=weight, bias=bias), weight, bias)
        # Python gives a dead object's id to a new one.
        weakref.finalize(weight, _passed_check.pop, key, None)
    return _passed_check[key]


def _agrees_with_torch(fast: Callable[[Tensor], Tensor], weight: Tensor, bias: Tensor | None) -> bool:
    # Sines are as irregular as noise, and draw nothing from a random stream that a result may depend on.
    numbers = torch.arange(PROBE_ROWS * weight.shape[1], dtype=weight.dtype, device=weight.device)
    probe = numbers.sin().view(PROBE_ROWS, -1)
    return passes_check(FAST_PATH, lambda: close(fast(probe), functional.linear(probe, weight, bias)))
