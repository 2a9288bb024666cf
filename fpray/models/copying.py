"""Copy a model that its owner goes on using."""

import copy
from typing import Any

from torch import Tensor, nn


def copied(net: Any) -> Any:
    """A deep copy, so that the caller's own model keeps its mode, device and gradients."""
    # deepcopy refuses a tensor that was computed from others, as the old weight_norm leaves behind.
    # So it is handed copies of those, as if it had made them already.
    copies = {}
    if isinstance(net, nn.Module):
        for layer in net.modules():
            for value in vars(layer).values():
                if isinstance(value, Tensor):
                    copies[id(value)] = value.detach().clone()
    return copy.deepcopy(net, copies)
