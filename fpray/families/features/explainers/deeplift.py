"""DeepLift's rules (Shrikumar et al., 2017) as changes to the gradient, for captum's classes to call.

captum's own hooks miss an activation that is a function. They also lose the rule of a max pooling that is next to an
activation or has overlapping windows, and the gradient of a skip connection that starts just before an activation.
"""

from typing import Any

import torch
from torch import Tensor, nn

from fpray.families.features.explainers.calls import OTHER_ACTIVATIONS, Replacing, TorchFunction, name_of

RESCALED = {"relu", "sigmoid", "hardsigmoid", *OTHER_ACTIVATIONS}
AXES_OF_MAX_POOLS = {f"{kind}_pool{n_axes}d": n_axes for kind in ("max", "adaptive_max") for n_axes in (1, 2, 3)}
NO_CHANGE = 1e-10
"""Below this change of its input, an operation keeps its plain gradient. It is captum's value."""
TIE_IN_ROUNDINGS = 100
"""A flat baseline gives maps that are flat only up to so many times the precision of their type."""


class WithDeepLiftRules(nn.Module):
    """The network, on a batch of inputs that their baselines follow. It shows captum no module to hook."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.run = net.__call__

    def forward(self, x: Tensor) -> Tensor:
        with Replacing(dict.fromkeys(RESCALED, _rescaled) | dict.fromkeys(AXES_OF_MAX_POOLS, _max_pooled)):
            return self.run(x)


def _rescaled(activation: TorchFunction, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The Rescale rule."""
    y = activation(x.clone(), *args, **kwargs)
    return _with_slope_from_baseline(x, y)


def _max_pooled(pool: TorchFunction, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """captum's rule: a window's rise is due to the input's largest value, and its fall to the baseline's.

    Where several of the baseline's are equally large, the one at the place of the input's largest is taken.
    """
    name = name_of(pool)
    y, winners = getattr(nn.functional, f"{name}_with_indices")(x, *args, **kwargs)
    first_pooled_axis = -AXES_OF_MAX_POOLS[name]
    values = x.flatten(first_pooled_axis)
    largest = y.flatten(first_pooled_axis)
    input_winners, baseline_winners = winners.flatten(first_pooled_axis).chunk(2)
    input_largest, baseline_largest = largest.detach().chunk(2)
    _, baseline_values = values.detach().chunk(2)

    shortfall = baseline_largest - baseline_values.gather(-1, input_winners)
    is_tied = shortfall <= TIE_IN_ROUNDINGS * torch.finfo(x.dtype).eps * baseline_largest.abs()
    has_risen = input_largest >= baseline_largest
    places = torch.where(has_risen | is_tied, input_winners, baseline_winners)
    causes = values.gather(-1, torch.cat([places, places]))
    return _with_slope_from_baseline(causes, largest).view_as(y)


def _with_slope_from_baseline(x: Tensor, y: Tensor) -> Tensor:
    """`y`, whose gradient is its change from the baseline, divided by that of `x`."""
    x_change = _change(x)
    is_unchanged = x_change.abs() < NO_CHANGE
    slope = _change(y) / x_change.masked_fill(is_unchanged, 1)
    sloped = y.detach() + (x - x.detach()) * slope
    return torch.where(is_unchanged, y, sloped)


def _change(batch: Tensor) -> Tensor:
    """Each input less its baseline, for both halves of the batch."""
    inputs, baselines = batch.detach().chunk(2)
    change = inputs - baselines
    return torch.cat([change, change])
