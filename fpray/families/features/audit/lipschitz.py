"""The constants of Theorems 1 and 2: upper bounds on how far a stretch of layers can pull two inputs apart."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil, prod, sqrt
from typing import Any

import torch
from torch import Tensor, nn

from fpray.core.work import Record
from fpray.families.features.audit.layers import INPUT, LOGITS, WRAPPERS, own
from fpray.models.classifiers.outputs import BeforeSoftmax
from fpray.models.classifiers.tabular import Flat

STEEPEST: dict[type, float] = {
    **dict.fromkeys((nn.ReLU, nn.ReLU6, nn.Hardtanh, nn.Tanh, nn.Identity, nn.Flatten, nn.Unflatten), 1.0),
    **dict.fromkeys((nn.Dropout, nn.Dropout2d), 1.0),
    nn.Sigmoid: 0.25,
    nn.GELU: 1.13,
    nn.SiLU: 1.1,
}
FOURIER_COST = 2e8
"""The most multiplications, roughly, to spend on the tighter of a convolution's two bounds."""


@torch.no_grad()
def between(net: nn.Module, x: Tensor, names: Sequence[str]) -> list[Record]:
    """From each of these layers to the next: a `lipschitz` bound, or why it is `unbounded`."""
    wrappers = {type(module) for module in net.modules() if isinstance(module, WRAPPERS)}
    x, links, ends = x[:, 0] if Flat in wrappers else x, [], {INPUT: 0}
    for name, module in _chain(own(net), ""):
        if not _is_sequence(module):
            links.append((module, constant(module, x)))
            x = module(x.clone() if isinstance(x, Tensor) else x)
        ends[name] = len(links)
    if not wrappers - {Flat}:
        ends[LOGITS] = len(links)
    elif BeforeSoftmax in wrappers and type(links[-1][0]) in (nn.Softmax, nn.LogSoftmax):
        ends[LOGITS] = len(links) - 1

    def stretch(start: str, stop: str) -> Record:
        if outside := [name for name in (start, stop) if name not in ends]:
            return {"unbounded": f"`{outside[0]}` is not the output of a link in a chain of plain nn.Sequentials"}
        crossed = links[ends[start] : ends[stop]]
        if unknown := [type(module).__name__ for module, bound in crossed if bound is None]:
            return {"unbounded": f"no bound is known for this {unknown[0]}"}
        return {"lipschitz": float(prod(bound for _, bound in crossed if bound is not None))}

    return [stretch(*pair) for pair in pairwise(names)]


def _chain(module: nn.Module, name: str) -> Iterator[tuple[str, nn.Module]]:
    """Each module as it finishes. Any `forward` but nn.Sequential's could do anything between its children."""
    for key, child in module._modules.items() if _is_sequence(module) else ():
        assert child is not None
        yield from _chain(child, f"{name}.{key}".lstrip("."))
    yield name, module


def _is_sequence(module: nn.Module) -> bool:
    return type(module) is nn.Sequential and _untouched(module)


def _untouched(module: nn.Module) -> bool:
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def constant(module: Any, x: Tensor) -> float | None:
    """In the Euclidean norm, for inputs shaped like `x`. A subclass could do anything, so it has none."""
    kind = type(module) if _untouched(module) else None
    if kind is nn.Linear:
        return _spectral(module.weight)
    if kind is nn.Conv2d and module.padding_mode == "zeros":
        return min(_by_patches(module), _by_frequencies(module, x))
    if kind in (nn.BatchNorm1d, nn.BatchNorm2d) and module.running_var is not None:
        gain = module.weight.double().abs() if module.affine else 1
        return float((gain / (module.running_var.double() + module.eps).sqrt()).max())
    if kind is nn.MaxPool2d and _pair(module.dilation) == (1, 1):
        return sqrt(_overlap(module))
    if kind is nn.AvgPool2d and module.count_include_pad and not (module.ceil_mode or module.divisor_override):
        return sqrt(_overlap(module) / prod(_pair(module.kernel_size)))
    if kind in (nn.LeakyReLU, nn.ELU):
        return max(1.0, abs(module.alpha if kind is nn.ELU else module.negative_slope))
    return STEEPEST.get(kind) if kind else None


def _spectral(matrix: Tensor) -> float:
    matrix = (matrix if len(matrix) <= matrix.shape[1] else matrix.T).double()
    return sqrt(float(torch.linalg.eigvalsh(matrix @ matrix.T)[-1]))


def _by_patches(conv: nn.Conv2d) -> float:
    """One matrix is applied to every patch, and a pixel lies in only so many."""
    patches = _overlap(conv) if conv.dilation == (1, 1) else prod(conv.kernel_size)
    return sqrt(patches) * _spectral(conv.weight.flatten(1))


def _by_frequencies(conv: nn.Conv2d, x: Tensor) -> float:
    """With any stride and padding, it is part of a circular convolution, which is one matrix at each frequency."""
    size = [side + kernel - 1 for side, kernel in zip(x.shape[-2:], conv.kernel_size, strict=True)]
    channels = conv.weight.shape[:2]
    if conv.groups > 1 or conv.dilation != (1, 1) or prod(size) * prod(channels) * max(min(channels), 8) > FOURIER_COST:
        return float("inf")
    spectrum = torch.fft.rfft2(conv.weight.double(), size).permute(2, 3, 0, 1)
    return float(torch.linalg.svdvals(spectrum).max())


def _overlap(module: Any) -> int:
    """The most windows that one pixel lies in."""
    return prod(ceil(side / step) for side, step in zip(_pair(module.kernel_size), _pair(module.stride), strict=True))


def _pair(value: int | Sequence[int]) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])
