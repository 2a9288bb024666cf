"""A copy of a network that its owner goes on using."""

import copy
from typing import Any

from torch import Tensor, nn


def copied(net: Any) -> Any:
    """For a network that the caller goes on using: theirs keeps its mode, device and gradients."""
    # deepcopy refuses a tensor that was computed from others, as the old weight_norm leaves behind.
    layers = net.modules() if isinstance(net, nn.Module) else ()
    held = (value for layer in layers for value in vars(layer).values() if isinstance(value, Tensor))
    return copy.deepcopy(net, {id(tensor): tensor.detach().clone() for tensor in held})
