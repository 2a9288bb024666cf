"""LRP's rules as changes to the gradient, so that relevance is gradient times input at every layer.

The rules apply to torch functions, not to modules. That covers layers that are used twice or in
place and functional activations, and it means that no operation can go by unseen.
"""

from collections.abc import Callable
from typing import Any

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


class Rules(TorchFunctionMode):
    def __init__(self, rule: str, epsilon: float, gamma: float | None) -> None:
        super().__init__()
        self.rule, self.epsilon, self.gamma = rule, epsilon, gamma

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__.strip("_")
        if not _traced([args, list(kwargs.values())]):
            return func(*args, **kwargs)
        if name in ACTIVATIONS:
            return _activation(func, *args, **kwargs)
        z = func(*args, **kwargs)
        if name in PLAIN or not _traced(z):
            return z
        others = _traced([args[1:], list(kwargs.values())])
        if name in WEIGHTED and not others and self.rule != "epsilon":
            return _rerouted(z, self._favouring_positive(func, z, *args, **kwargs), self.epsilon)
        if name in SCALINGS and not (others and (_traced(args[0]) or "div" in name)):
            return z
        if (name in WEIGHTED and not others) or name in POOLS or (name in SUMS and self.rule == "epsilon"):
            return z if self.epsilon <= NEGLIGIBLE else _damped(z, self.epsilon)
        raise NoRule(name)

    def _favouring_positive(
        self,
        layer: Callable[..., Tensor],
        z: Tensor,
        x: Tensor,
        weight: Tensor,
        bias: Any = None,
        *rest: Any,
        **named: Any,
    ) -> Tensor:
        """The layer's output from its positive contributions alone (z+), or with more of them (gamma)."""
        positive = layer(x.relu(), weight.relu(), None, *rest, **named)
        if (x < 0).any():
            positive = positive + layer((-x).relu(), (-weight).relu(), None, *rest, **named)
        return positive if self.gamma is None else z + self.gamma * positive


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
