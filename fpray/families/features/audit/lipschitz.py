"""The constants of Theorems 1 and 2: upper bounds on how far a stretch of layers can pull two inputs apart."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil, inf, prod, sqrt
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor, nn

from fpray.families.features.audit.layers import INPUT, LOGITS, WRAPPERS, users_network
from fpray.models.classifiers.outputs import BeforeSoftmax
from fpray.models.classifiers.tabular import Flat
from fpray.models.torch_internals import children_in_order, has_plain_forward

STEEPEST: dict[type[nn.Module], float] = {
    nn.ReLU: 1.0,
    nn.ReLU6: 1.0,
    nn.Hardtanh: 1.0,
    nn.Tanh: 1.0,
    nn.Identity: 1.0,
    nn.Flatten: 1.0,
    nn.Unflatten: 1.0,
    nn.Dropout: 1.0,
    nn.Dropout2d: 1.0,
    nn.Sigmoid: 0.25,
    nn.GELU: 1.13,
    nn.SiLU: 1.1,
}
"""The steepest slope, rounded up, of the modules that take each number by itself."""
MOST_FOURIER_COST = 2e8
"""The most multiplications, roughly, to spend on the tighter of a convolution's two bounds."""
LEAST_COST_PER_ENTRY = 8
"""Each entry of the spectrum costs so many multiplications, however few channels there are."""


class StretchBound(TypedDict, total=False):
    """What is known of the stretch from one layer to the next. It has one of these two keys."""

    lipschitz: float
    unbounded: str
    """Why there is no bound."""


class Link(NamedTuple):
    """A module in a chain of plain `nn.Sequential`s, with its bound if one is known."""

    module: nn.Module
    bound: float | None


@torch.no_grad()
def between(net: nn.Module, x: Tensor, names: Sequence[str]) -> list[StretchBound]:
    """A bound for the stretch from each of these layers to the next. `x` is a batch, for the shapes on the way."""
    wrappers = {type(module) for module in net.modules() if isinstance(module, WRAPPERS)}
    if Flat in wrappers:
        x = x[:, 0]

    links: list[Link] = []
    depths = {INPUT: 0}  # For each layer, how many links lead up to its output.
    for name, module in _chain(users_network(net), ""):
        if not _is_plain_sequential(module):
            links.append(Link(module, constant(module, x)))
            # A copy, as the module may work in place. Past a module without a bound, `x` may be anything.
            x = module(x.clone() if isinstance(x, Tensor) else x)
        depths[name] = len(links)

    if wrappers <= {Flat}:
        depths[LOGITS] = len(links)
    elif BeforeSoftmax in wrappers and type(links[-1].module) in (nn.Softmax, nn.LogSoftmax):
        depths[LOGITS] = len(links) - 1
    return [_stretch(links, depths, start, stop) for start, stop in pairwise(names)]


def _stretch(links: list[Link], depths: dict[str, int], start: str, stop: str) -> StretchBound:
    """The product of the bounds of the links between two layers."""
    for name in (start, stop):
        if name not in depths:
            return {"unbounded": f"`{name}` is not the output of a link in a chain of plain nn.Sequentials"}
    product = 1.0
    for link in links[depths[start] : depths[stop]]:
        if link.bound is None:
            return {"unbounded": f"no bound is known for this {type(link.module).__name__}"}
        product *= link.bound
    return {"lipschitz": product}


def _chain(module: nn.Module, name: str) -> Iterator[tuple[str, nn.Module]]:
    """Each module with its name, as it finishes. Only a plain `nn.Sequential` is looked into."""
    if _is_plain_sequential(module):
        for child_name, child in children_in_order(module):
            yield from _chain(child, f"{name}.{child_name}" if name else child_name)
    yield name, module


def _is_plain_sequential(module: nn.Module) -> bool:
    """A hook, or any `forward` but that of `nn.Sequential`, could do anything between the children."""
    return type(module) is nn.Sequential and has_plain_forward(module)


def constant(module: nn.Module, x: Tensor) -> float | None:
    """One module's bound in the Euclidean norm, for inputs shaped like `x`.

    A subclass or a hook could do anything, so there is a bound only for exactly these types, untouched.
    """
    if not has_plain_forward(module):
        return None
    if type(module) is nn.Linear:
        return _spectral_norm(module.weight)
    if type(module) is nn.Conv2d:
        return _of_convolution(module, x)
    if type(module) is nn.BatchNorm1d or type(module) is nn.BatchNorm2d:
        return _of_batch_norm(module)
    if type(module) is nn.MaxPool2d:
        return _of_max_pool(module)
    if type(module) is nn.AvgPool2d:
        return _of_average_pool(module)
    if type(module) is nn.LeakyReLU:
        return max(1.0, abs(module.negative_slope))
    if type(module) is nn.ELU:
        return max(1.0, abs(module.alpha))
    return STEEPEST.get(type(module))


def _spectral_norm(matrix: Tensor) -> float:
    """The largest singular value, from the smaller of the matrix's two products with its transpose."""
    n_rows, n_columns = matrix.shape
    wide = matrix.double() if n_rows <= n_columns else matrix.T.double()
    largest_eigenvalue = torch.linalg.eigvalsh(wide @ wide.T)[-1]
    return sqrt(float(largest_eigenvalue))


def _of_convolution(conv: nn.Conv2d, x: Tensor) -> float | None:
    if conv.padding_mode != "zeros":
        return None
    return min(_by_patches(conv), _by_frequencies(conv, x))


def _by_patches(conv: nn.Conv2d) -> float:
    """One matrix is applied to every patch, and a pixel lies in only so many."""
    n_patches = _most_windows(conv) if conv.dilation == (1, 1) else prod(conv.kernel_size)
    return sqrt(n_patches) * _spectral_norm(conv.weight.flatten(1))


def _by_frequencies(conv: nn.Conv2d, x: Tensor) -> float:
    """With any stride and padding, it is part of a circular convolution, which is one matrix at each frequency."""
    padded_sides = [side + kernel - 1 for side, kernel in zip(x.shape[-2:], conv.kernel_size, strict=True)]
    channels = conv.weight.shape[:2]
    n_entries = prod(padded_sides) * prod(channels)
    cost = n_entries * max(min(channels), LEAST_COST_PER_ENTRY)
    if conv.groups > 1 or conv.dilation != (1, 1) or cost > MOST_FOURIER_COST:
        return inf
    spectrum = torch.fft.rfft2(conv.weight.double(), padded_sides)
    matrices = spectrum.permute(2, 3, 0, 1)
    return float(torch.linalg.svdvals(matrices).max())


def _of_batch_norm(norm: nn.BatchNorm1d | nn.BatchNorm2d) -> float | None:
    """The most by which it scales a channel."""
    if norm.running_var is None:  # It then goes by the statistics of each batch.
        return None
    gains = norm.weight.double().abs() if norm.affine else 1
    deviations = (norm.running_var.double() + norm.eps).sqrt()
    return float((gains / deviations).max())


def _of_max_pool(pool: nn.MaxPool2d) -> float | None:
    if _for_both_axes(pool.dilation) != (1, 1):
        return None
    return sqrt(_most_windows(pool))


def _of_average_pool(pool: nn.AvgPool2d) -> float | None:
    always_divides_by_area = pool.count_include_pad and not pool.ceil_mode and not pool.divisor_override
    if not always_divides_by_area:
        return None
    area = prod(_for_both_axes(pool.kernel_size))
    return sqrt(_most_windows(pool) / area)


def _most_windows(module: nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d) -> int:
    """The most windows that one pixel lies in."""
    sides = _for_both_axes(module.kernel_size)
    strides = _for_both_axes(module.stride)
    return prod(ceil(side / stride) for side, stride in zip(sides, strides, strict=True))


def _for_both_axes(option: int | Sequence[int]) -> tuple[int, int]:
    """torch takes one number for both the height and the width, or a sequence of one or two."""
    if isinstance(option, int):
        return option, option
    return option[0], option[-1]
