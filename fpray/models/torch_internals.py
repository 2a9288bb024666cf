"""The one module that touches torch's private parts. Its test says which of them a new torch has moved."""

import torch
from torch import Tensor, nn

FORWARD_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")
TYPICAL_BATCH = 256
"""The number of rows for which oneDNN orders a weight. The result serves any other number too."""


def children_in_order(module: nn.Module) -> list[tuple[str, nn.Module]]:
    """A module's children with their names. Unlike in `named_children`, one that is used twice is there twice."""
    return [(name, child) for name, child in module._modules.items() if child is not None]


def has_plain_forward(module: nn.Module) -> bool:
    """Does the module compute just what its class says? It has no forward hooks, and no `forward` of its own."""
    has_hooks = any(getattr(module, name) for name in FORWARD_HOOKS)
    return not has_hooks and "forward" not in vars(module)


def is_untouched(module: nn.Module) -> bool:
    """Are its gradients, too, just what its class says? It has no hooks of any kind."""
    return has_plain_forward(module) and not any(getattr(module, name) for name in BACKWARD_HOOKS)


def version_of(tensor: Tensor) -> int:
    """A count that rises whenever the tensor is changed in place."""
    return tensor._version


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`linear` in oneDNN, for float32 on a CPU. The weight is a plain one, or one from `onednn_ordered`."""
    contiguous_bias = None if bias is None else bias.contiguous()
    # The last three arguments say that no activation follows.
    return torch.ops.mkldnn._linear_pointwise(x, weight, contiguous_bias, "none", [], "")


def onednn_ordered(weight: Tensor) -> Tensor:
    """A copy of a linear layer's weight, in the order in which oneDNN reads it."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_BATCH)


def relu_backward(gradient: Tensor, output: Tensor) -> Tensor:
    """The gradient before a ReLU, from the one after it and the ReLU's output."""
    return torch.ops.aten.threshold_backward(gradient, output, 0)


def max_pool_backward(gradient: Tensor, x: Tensor, size: int, winners: Tensor) -> Tensor:
    """The gradient before `max_pool2d(x, size, return_indices=True)`, whose indices are the `winners`."""
    return torch.ops.aten.max_pool2d_with_indices_backward(
        gradient, x, kernel_size=size, stride=size, padding=0, dilation=1, ceil_mode=False, indices=winners
    )
