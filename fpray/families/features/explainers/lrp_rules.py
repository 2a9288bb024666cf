"""LRP's rules as changes to the gradient, so that relevance is gradient times input at every layer.

The rules apply to torch functions, not to modules. That covers layers that are used twice or in
place and functional activations, and it means that no operation can go by unseen.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fpray.families.features.explainers.base import per_row
from fpray.families.features.explainers.settings import NEGLIGIBLE_EPSILON, LrpRule
from fpray.models.torch_internals import version_of

# Each set holds the names of torch functions, without underscores at their ends: "add" is also `add_` and `+`.
WEIGHTED = {"linear", "conv1d", "conv2d", "conv3d"}
POOLS = {
    *("max_pool1d", "max_pool2d", "max_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d"),
    *("avg_pool1d", "avg_pool2d", "avg_pool3d", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"),
    *("mean", "sum", "amax"),
}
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

TorchFunction = Callable[..., Any]


class NoRule(Exception):
    """An operation through which no rule is known to be right. The message is its name."""


class WeightedCall(NamedTuple):
    """A call of a linear layer or a convolution."""

    layer: Callable[[Tensor, Tensor], Tensor]
    """From an input and weights to the output, without the bias."""
    x: Tensor
    weight: Tensor
    z: Tensor
    """Its output, with the plain gradient."""


class LatestLayer(NamedTuple):
    """The weighted call that came last, into which a batch norm may have to be merged."""

    call: WeightedCall
    output: Tensor
    """What the network received from it."""
    version: int
    """That of `output` at the time. Any change in place raises it."""

    def gave(self, x: Tensor) -> bool:
        """Is `x` this call's output, unchanged?"""
        return x is self.output and version_of(x) == self.version


class LrpRules(TorchFunctionMode):
    """Within a `with` block, a network gives its usual outputs, and their gradients follow an LRP rule."""

    def __init__(self, rule: LrpRule, epsilon: float, gamma: float | None, is_residual: bool = False) -> None:
        """In a residual network negative outputs carry relevance too, past the ReLU that would have stopped them."""
        super().__init__()
        self.favours_positive = rule != "epsilon"
        self.epsilon = epsilon
        self.gamma = gamma
        self.is_residual = is_residual
        self.operations: set[str] = set()
        """The names of the functions so far that were applied to something made from the input."""
        self.latest: LatestLayer | None = None

    def __torch_function__(
        self, func: TorchFunction, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        first_varies = _varies(args[:1])
        others_vary = _varies([*args[1:], *kwargs.values()])
        if not first_varies and not others_vary:
            return func(*args, **kwargs)

        name = func.__name__.strip("_")
        self.operations.add(name)
        if name in ACTIVATIONS:
            return _passing_relevance_on(func, *args, **kwargs)
        if name == "batch_norm" and self.favours_positive:
            return self._merged_batch_norm(func, *args, **kwargs)

        z = func(*args, **kwargs)
        if name in PLAIN or not _varies(z):
            return z
        if name in SCALINGS and _scales_by_constant(name, first_varies, others_vary):
            return z
        is_weighted_layer = name in WEIGHTED and not others_vary
        if is_weighted_layer and self.favours_positive:
            return self._weighted_layer(func, z, *args, **kwargs)
        if is_weighted_layer or name in POOLS or name in SUMS:
            return z if self.epsilon <= NEGLIGIBLE_EPSILON else _damped(z, self.epsilon)
        raise NoRule(name)

    def _weighted_layer(
        self, func: TorchFunction, z: Tensor, x: Tensor, weight: Tensor, bias: object = None, *args: Any, **kwargs: Any
    ) -> Tensor:
        """`z` is what `func` gave for the arguments after it."""

        def without_bias(x: Tensor, weight: Tensor) -> Tensor:
            return func(x, weight, None, *args, **kwargs)

        call = WeightedCall(without_bias, x, weight, z)
        output = self._favouring_positive(call)
        self.latest = LatestLayer(call, output, version_of(output))
        return output

    def _merged_batch_norm(
        self, func: TorchFunction, x: Tensor, running_mean: Tensor, running_var: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        """Batch norm can flip a channel's sign, so it is merged into the layer before it, as zennit does."""
        if self.latest is None or not self.latest.gave(x):
            raise NoRule("batch_norm")
        call = self.latest.call

        def normalized(values: Tensor) -> Tensor:
            return func(values, running_mean, running_var, *args, **kwargs)

        one_place = (1,) * (x.ndim - 2)
        ones = x.new_ones(1, len(running_mean), *one_place)
        slopes = normalized(ones) - normalized(torch.zeros_like(ones))
        merged_weight = call.weight * per_row(slopes, call.weight)
        merged = WeightedCall(call.layer, call.x, merged_weight, normalized(call.z))
        return self._favouring_positive(merged)

    def _favouring_positive(self, call: WeightedCall) -> Tensor:
        """The layer's output, with relevance going by the positive contributions alone (z+), or more so (gamma)."""
        favoured = _contributions(call, sign=1)
        if self.gamma is None:
            return _rerouted(call.z, favoured, self.epsilon)
        if self.is_residual:
            favoured = favoured.where(call.z >= 0, _contributions(call, sign=-1))
        return _rerouted(call.z, call.z + self.gamma * favoured, self.epsilon)


def _varies(value: object) -> bool:
    """Does it depend on the input? The weights are frozen, so nothing else asks for a gradient."""
    if isinstance(value, list | tuple):
        return any(map(_varies, value))
    return isinstance(value, Tensor) and value.requires_grad


def _scales_by_constant(name: str, first_varies: bool, others_vary: bool) -> bool:
    """Is this product or quotient linear in the input? x * c, c * x and x / c are; x * x and c / x are not."""
    if not others_vary:
        return True
    return not first_varies and "div" not in name


def _contributions(call: WeightedCall, sign: int) -> Tensor:
    """For each output, the sum of those terms x·w that have this sign."""
    size = call.layer(call.x.relu(), (sign * call.weight).relu())
    if (call.x < 0).any():
        size = size + call.layer((-call.x).relu(), (-sign * call.weight).relu())
    return sign * size


def _away_from_zero(z: Tensor, epsilon: float) -> Tensor:
    return torch.where(z < 0, z - epsilon, z + epsilon)


def _rerouted(z: Tensor, route: Tensor, epsilon: float) -> Tensor:
    """`z`, whose relevance goes back in proportion to the contributions to `route`."""
    factor = z.detach() / _away_from_zero(route.detach(), epsilon)
    return z.detach() + _gradient_only(route) * factor


def _damped(z: Tensor, epsilon: float) -> Tensor:
    """`z`, of whose relevance epsilon takes a share."""
    share_left = z.detach() / _away_from_zero(z.detach(), epsilon)
    # A hook, because the caller of an in-place sum goes on with this very tensor.
    z.register_hook(lambda gradient: gradient * share_left)
    return z


def _passing_relevance_on(activation: TorchFunction, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The activation's output y, with y / x as its gradient."""
    scratch = x.detach().clone()
    y = activation(scratch, *args, **kwargs)
    slope = torch.where(x == 0, 0, y / x.detach())
    output = y + _gradient_only(x) * slope
    worked_in_place = y is scratch
    return x.copy_(output) if worked_in_place else output


def _gradient_only(x: Tensor) -> Tensor:
    """Zeros, with the gradient of `x`."""
    return x - x.detach()
