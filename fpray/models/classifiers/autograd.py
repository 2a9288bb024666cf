"""Gradients in torch's own way, which is right for any network."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Forward = Callable[[Tensor], Tensor]
"""From a batch to its logits."""


class Differentiated(NamedTuple):
    """The result of a pass forward and back."""

    gradients: Tensor
    """The gradient of each row's target logit, with respect to that row."""
    logits: Tensor


@torch.enable_grad()
def by_autograd(forward: Forward, x: Tensor, target: Tensor) -> Differentiated:
    """Differentiate each row's target logit."""
    x = x.detach().requires_grad_()
    # A copy, as a network may well change its input in place.
    logits = forward(x.clone())
    target_logits = logits.gather(1, target[:, None])
    (gradients,) = torch.autograd.grad(target_logits.sum(), x)
    return Differentiated(gradients, logits.detach())
