"""A copy of a network that captum's hooks get right.

A hook remembers one input and one output of its module. It goes wrong where the module overwrites its input, or is
called twice in a pass.
"""

from collections import Counter

from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.models.copying import copied
from fpray.models.rounding import close
from fpray.models.torch_internals import children_in_order


class InTurn(nn.Module):
    """Stands in for a module that a pass calls several times, with a copy of it for each call."""

    def __init__(self, layer: nn.Module, n_calls: int) -> None:
        super().__init__()
        self.copies = nn.ModuleList(copied(layer) for _ in range(n_calls))
        self.turn = 0

    def forward(self, x: Tensor) -> Tensor:
        layer = self.copies[self.turn]
        self.turn = (self.turn + 1) % len(self.copies)
        return layer(x)


class CopyInput(nn.Module):
    """Goes before a network, which may well change its input in place."""

    def forward(self, x: Tensor) -> Tensor:
        return x.clone()


def hookable(original: nn.Module, x: Tensor) -> nn.Module:
    """A copy of the network in which no module works in place, and no activation twice. It is tried on `x`."""
    net = copied(original)
    leaves = [layer for layer in net.modules() if not any(layer.children())]
    calls = _calls(net, x, leaves)
    for layer in leaves:
        stop_working_in_place(layer)

    stand_ins = {}
    for layer, n_calls in Counter(calls).items():
        if n_calls > 1 and not layer.state_dict():
            stand_ins[layer] = InTurn(layer, n_calls)
    for parent in list(net.modules()):
        for name, child in children_in_order(parent):
            if child in stand_ins:
                setattr(parent, name, stand_ins[child])

    expected = original(x.clone())
    if expected.isfinite().all() and not close(net(x.clone()), expected):
        raise JobError(
            "model.source: it counts on a module's work in place, which captum can't follow. "
            "Use that module's result, as in `x = self.relu(x)`."
        )
    return net


def stop_working_in_place(layer: nn.Module) -> None:
    """Switch `inplace` off, if the layer has that option."""
    if hasattr(layer, "inplace"):
        vars(layer)["inplace"] = False


def _calls(net: nn.Module, x: Tensor, layers: list[nn.Module]) -> list[nn.Module]:
    """Each call of one of these layers in a pass, in order."""
    calls: list[nn.Module] = []
    hooks = [layer.register_forward_pre_hook(lambda called, _: calls.append(called)) for layer in layers]
    net(x.clone())
    for hook in hooks:
        hook.remove()
    return calls
