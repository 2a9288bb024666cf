"""A network in the form that captum's guided methods get right.

They hook each `nn.ReLU`. So they miss a ReLU that is a function, and where a ReLU's input has another use, such as a
skip connection, they rectify that use's gradient too.
"""

import torch
from torch import Tensor, nn

from fpray.families.features.explainers.calls import OTHER_ACTIVATIONS, Call, Replacing, Watching


class ThroughOneRelu(nn.Module):
    """The network, with all its ReLUs going through the only module that captum can see."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.run = net.__call__  # As a child, it would have its own modules hooked too.
        self.relu = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        with Replacing({"relu": self._relu}):
            return self.run(x)

    def _relu(self, function: object, x: Tensor, inplace: bool = False) -> Tensor:
        # The hooks sit on the module's input and output, so nothing else may use those two tensors.
        return self.relu(x.clone()).clone()


def obstacle_to_guiding(net: nn.Module, x: Tensor) -> str | None:
    """Why guided gradients would be plain ones, in all of this network or in a part. It continues "this model"."""
    obstacles: list[str] = []

    def watch(call: Call) -> None:
        if call.name in OTHER_ACTIVATIONS and call.result.requires_grad:
            obstacles.append(f"uses `{call.name}`")
        elif call.name != "relu" and _rectifies(call):
            obstacles.append(f"makes one from `{call.name}`, where it should call `relu`")

    with Watching(watch) as watching, torch.enable_grad():
        net(x.detach().requires_grad_().clone())
    if not watching.counts["relu"]:
        obstacles.append("has none")
    return obstacles[0] if obstacles else None


def _rectifies(call: Call) -> bool:
    """Did it do to one of its arguments just what a ReLU does?"""
    return any(
        torch.equal(x.relu(), call.result) and (x < 0).any() and (x > 0).any() for x in call.tensors if x.requires_grad
    )
