"""What a job's `layer` names: a module, or one call of a torch function, such as `relu:2`."""

from typing import NamedTuple

from torch import Tensor, nn

from fpray.core.errors import JobError, nearest
from fpray.families.features.explainers.calls import Call, Watching


class WithLayer(NamedTuple):
    """A network, and a module that it calls."""

    net: nn.Module
    layer: nn.Module


class Tapped(nn.Module):
    """The network, with the result of one call going through a module that can be hooked."""

    def __init__(self, net: nn.Module, title: str) -> None:
        super().__init__()
        self.net = net
        self.title = title
        self.tap = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        with Watching(self._through_tap):
            return self.net(x)

    def _through_tap(self, call: Call) -> Tensor | None:
        if call.title != self.title:
            return None
        tapped = self.tap(call.result.clone())
        worked_in_place = any(call.result is given for given in call.tensors)
        return call.result.copy_(tapped) if worked_in_place else tapped.clone()


def modules_by_name(net: nn.Module) -> dict[str, nn.Module]:
    """Without the names of our wrappers, which the user never gave."""
    return {name.removeprefix("net."): module for name, module in net.named_modules()}


def with_layer(net: nn.Module, name: str, x: Tensor) -> WithLayer:
    """Find the layer of this name. `x` is an input to try the network on."""
    modules = modules_by_name(net)
    if name in modules:
        return WithLayer(net, modules[name])

    titles: list[str] = []
    with Watching(lambda call: titles.append(call.title)):
        net(x.clone())
    if name not in titles:
        raise JobError(f"explainer.layer: the model has no module `{name}`. {nearest(name, [*modules, *titles])}")
    tapped = Tapped(net, name)
    return WithLayer(tapped, tapped.tap)
