"""LRP's rules as changes to the gradient, so that relevance is gradient times input at every layer.

The rules apply to torch functions, not to modules. That covers layers that are used twice or in
place and functional activations, and it means that no operation can go by unseen.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

WEIGHTED = {"linear", "conv1d", "conv2d", "conv3d"}
POOLS = {
    f"{adaptive}{kind}_pool{n}d" for adaptive in ("", "adaptive_") for kind in ("max", "avg") for n in (1, 2, 3)
} | {"mean", "sum", "amax"}
SUMS = {"add", "sub", "rsub", "batch_norm"}
SCALINGS = {"mul", "div", "truediv", "neg"}
ACTIVATIONS = {"tanh", "gelu", "silu", "elu", "selu", "celu", "mish", "hardswish", "hardtanh", "relu6"}
"""They pass relevance on unchanged. All are zero at zero, where an input could carry none."""
PLAIN = {
    *("relu", "leaky_relu", "dropout", "dropout1d", "dropout2d", "dropout3d"),
    *("flatten", "unflatten", "view", "reshape", "squeeze", "unsqueeze", "permute", "transpose"),
    *("getitem", "cat", "concat", "stack", "chunk", "split", "expand", "repeat", "pad"),
    *("clone", "contiguous", "to", "float", "type"),
}
"""Their own gradient already hands relevance on as it should."""
NEGLIGIBLE = 1e-9
"""Up to captum's default, epsilon only guards a division by zero that the plain gradient never makes."""


class NoRule(Exception):
    """An operation through which no rule is known to be right."""


class Weighted(NamedTuple):
    """A call of a weighted layer."""

    layer: Callable[[Tensor, Tensor], Tensor]
    """From an input and weights to the output, without the bias."""
    x: Tensor
    weight: Tensor
    z: Tensor
    """Its output, with the plain gradient."""


class Rules(TorchFunctionMode):
    def __init__(self, rule: str, epsilon: float, gamma: float | None, residual: bool = False) -> None:
        """In a `residual` network negative outputs carry relevance too, past the ReLU that would have stopped them."""
        super().__init__()
        self.rule, self.epsilon, self.gamma, self.residual = rule, epsilon, gamma, residual
        self.seen: set[str] = set()
        self.last: tuple[Tensor, int, Weighted] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__.strip("_")
        if not _traced([args, list(kwargs.values())]):
            return func(*args, **kwargs)
        self.seen.add(name)
        if name in ACTIVATIONS:
            return _activation(func, *args, **kwargs)
        if name == "batch_norm" and self.rule != "epsilon":
            return self._merged(func, *args, **kwargs)
        z = func(*args, **kwargs)
        if name in PLAIN or not _traced(z):
            return z
        others = _traced([args[1:], list(kwargs.values())])
        if name in WEIGHTED and not others and self.rule != "epsilon":
            call = _weighted(func, z, *args, **kwargs)
            out = self._favouring(call)
            self.last = out, out._version, call
            return out
        if name in SCALINGS and not (others and (_traced(args[0]) or "div" in name)):
            return z
        if (name in WEIGHTED and not others) or name in POOLS or name in SUMS:
            return z if self.epsilon <= NEGLIGIBLE else _damped(z, self.epsilon)
        raise NoRule(name)

    def _favouring(self, call: Weighted) -> Tensor:
        """The layer's output, with relevance going by the positive contributions alone (z+), or more so (gamma)."""
        route = _contributions(call, 1)
        if self.gamma is not None:
            route = route.where(call.z >= 0, _contributions(call, -1)) if self.residual else route
            route = call.z + self.gamma * route
        return _rerouted(call.z, route, self.epsilon)

    def _merged(
        self, func: Any, x: Tensor, running_mean: Tensor, running_var: Tensor, *rest: Any, **named: Any
    ) -> Tensor:
        """Batch norm can flip a channel's sign, so it is merged into the layer before it, as zennit does."""
        if not self.last or self.last[0] is not x or self.last[1] != x._version:
            raise NoRule("batch_norm")
        call, one = self.last[2], x.new_ones(1, len(running_mean), *[1] * (x.ndim - 2))
        normed, at_one, at_zero = (func(t, running_mean, running_var, *rest, **named) for t in (call.z, one, 0 * one))
        scale = (at_one - at_zero).view(-1, *[1] * (call.weight.ndim - 1))
        return self._favouring(call._replace(weight=call.weight * scale, z=normed))


def _weighted(func: Any, z: Tensor, x: Tensor, weight: Tensor, bias: Any = None, *rest: Any, **named: Any) -> Weighted:
    return Weighted(lambda x, weight: func(x, weight, None, *rest, **named), x, weight, z)


def _contributions(call: Weighted, sign: int) -> Tensor:
    """The sum of the terms x·w that have this sign."""
    found = call.layer(call.x.relu(), (sign * call.weight).relu())
    if (call.x < 0).any():
        found = found + call.layer((-call.x).relu(), (-sign * call.weight).relu())
    return sign * found


def _traced(value: Any) -> bool:
    """Does it depend on the image? The weights are frozen, so nothing else asks for a gradient."""
    if isinstance(value, list | tuple):
        return any(map(_traced, value))
    return isinstance(value, Tensor) and value.requires_grad


def _stable(z: Tensor, epsilon: float) -> Tensor:
    return torch.where(z < 0, z - epsilon, z + epsilon)


def _rerouted(z: Tensor, route: Tensor, epsilon: float) -> Tensor:
    """`z`, whose relevance goes back in proportion to the contributions to `route`."""
    return z.detach() + (route - route.detach()) * (z.detach() / _stable(route.detach(), epsilon))


def _damped(z: Tensor, epsilon: float) -> Tensor:
    # A hook, because the caller of an in-place sum goes on with this very tensor.
    kept = z.detach() / _stable(z.detach(), epsilon)
    z.register_hook(lambda gradient: gradient * kept)
    return z


def _activation(func: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    scratch = x.detach().clone()
    y = func(scratch, *args, **kwargs)
    out = y + (x - x.detach()) * torch.where(x == 0, 0, y / x.detach())
    return x.copy_(out) if y is scratch else out
