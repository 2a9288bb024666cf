"""The paper's representations f: what a network's layers make of an input, and their Jacobians."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, pairwise
from math import ceil
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fpray.core.errors import JobError, nearest
from fpray.families.features.audit.settings import Audit
from fpray.inputs.table.medium import TableMedium
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.outputs import BeforeSoftmax, Logarithm
from fpray.models.classifiers.tabular import Estimator, Flat

INPUT = "input"
LOGITS = "logits"
DEFAULT_LAYERS = 3
"""The most that are chosen between the input and the logits, where the job names none."""
WRAPPERS = (Flat, BeforeSoftmax, Logarithm)
"""What fpray may have put round a network."""


@dataclass(frozen=True)
class Layer:
    """One representation: the input, the output of a module of the user's network, or the logits."""

    name: str
    width: int
    """How many numbers it has for one input."""
    directions: int = 0
    """How many rows of its Jacobian are taken: all of them, or fewer random mixtures, or none."""

    @property
    def jacobian(self) -> Literal["exact", "estimate"] | None:
        """How well its Jacobian is known, if that is taken at all."""
        if not self.directions:
            return None
        return "exact" if self.directions == self.width else "estimate"

    @torch.no_grad()
    def activations(self, model: Classifier, x: Tensor) -> Tensor:
        """(inputs, width), on the CPU. An estimator has no network: of it we know only rows and probabilities."""
        if not isinstance(model.net, Estimator):
            return torch.cat([self._output(model.net, batch).cpu() for batch in x.split(model.batch_size)])
        if self.name == INPUT:
            assert isinstance(model.medium, TableMedium)
            return model.medium.vectors(x)
        return model.logits(x).softmax(1).cpu()

    @torch.enable_grad()
    def jacobians(self, model: Classifier, x: Tensor, seed: int) -> Tensor:
        """A vector for each input. Their squared distances are those of the Jacobians, exactly or in the mean."""
        mixtures = x.new_tensor(self._mixtures(seed))
        jacobians = torch.empty(len(x), self.directions, x[0].numel(), dtype=x.dtype)
        for start in range(0, len(x), model.batch_size):
            rows = slice(start, start + model.batch_size)
            batch = x[rows].detach().requires_grad_()
            output = self._output(model.net, batch)
            for direction, mixture in enumerate(mixtures):
                (gradient,) = torch.autograd.grad(output, batch, mixture.expand_as(output), retain_graph=True)
                jacobians[rows, direction] = gradient.flatten(1)
        return jacobians.flatten(1)

    def _mixtures(self, seed: int) -> NDArray[np.float64]:
        """(directions, width): how much of each output goes into each direction."""
        if self.jacobian == "exact":
            return np.eye(self.width)
        signs = np.random.RandomState(seed).choice([-1.0, 1.0], (self.directions, self.width))
        return signs / self.directions**0.5

    def _output(self, net: nn.Module, x: Tensor) -> Tensor:
        if self.name == INPUT:
            return x.flatten(1)
        if self.name == LOGITS:
            return net(x.clone())
        outputs = []

        def note(module: nn.Module, inputs: object, output: Tensor) -> None:
            outputs.append(output.clone())  # A copy, as the next layer may work in place.

        with users_network(net).get_submodule(self.name).register_forward_hook(note):
            net(x.clone())
        return outputs[0].reshape(len(x), -1)


class ModuleCall(NamedTuple):
    """One call of a module in a pass through the network."""

    name: str
    width: int | None
    """How many numbers it gave for each input. None, unless it gave one tensor of floats with a row for each."""


def users_network(net: nn.Module) -> nn.Module:
    """The network without fpray's wrappers, in which layers have the names that the user knows."""
    while isinstance(net, WRAPPERS):
        net = net.net
    return net


def choose(model: Classifier, x: Tensor, audit: Audit) -> list[Layer]:
    """The input, the chosen layers in the order in which they run, and the logits. `x` is a batch to try them on."""
    calls = _calls(model.net, x)
    called = [call.name for call in calls]
    usable = _usable_widths(calls)
    if audit.layers is None:
        wanted = _default_layers(users_network(model.net), called, usable)
    else:
        wanted = list(audit.layers)
        _refuse_unusable(wanted, called, usable)

    widths = {name: width for name, width in usable.items() if name in wanted}
    widths[LOGITS] = model.n_classes
    most_directions = audit.directions if model.differentiable else 0
    deeper = [Layer(name, width, min(width, most_directions)) for name, width in widths.items()]
    return [Layer(INPUT, x[0].numel()), *deeper]


@torch.no_grad()
def _calls(net: nn.Module, x: Tensor) -> list[ModuleCall]:
    """The calls of the modules within the user's network, in the order in which they finish."""
    calls = []

    def note(name: str, module: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.is_floating_point() and output.shape[:1] == x.shape[:1]:
            calls.append(ModuleCall(name, output[0].numel()))
        else:
            calls.append(ModuleCall(name, None))

    with ExitStack() as hooks:
        for name, module in users_network(net).named_modules():
            if name:  # The one without a name is the network itself.
                hooks.enter_context(module.register_forward_hook(partial(note, name)))
        net(x.clone())
    return calls


def _usable_widths(calls: Sequence[ModuleCall]) -> dict[str, int]:
    """The widths of the modules that can be audited: those that run once, and give a vector for each input."""
    n_calls = Counter(call.name for call in calls)
    widths = {}
    for name, width in calls:
        if width and n_calls[name] == 1 and name not in (INPUT, LOGITS):
            widths[name] = width
    return widths


def _refuse_unusable(wanted: Sequence[str], called: Collection[str], usable: Collection[str]) -> None:
    choices = [*usable, INPUT, LOGITS]
    for name in wanted:
        if name in choices:
            continue
        if name in called:
            raise JobError(f"audit.layers: `{name}` must run once and give one tensor for the batch. Choose another.")
        raise JobError(f"audit.layers: the model runs no layer `{name}`. {nearest(name, choices)}")


def _default_layers(net: nn.Module, called: Sequence[str], usable: Collection[str]) -> list[str]:
    """A few of the layers that feed one with weights. They are spread evenly, and end with the last such layer."""
    leaves = [name for name in called if not list(net.get_submodule(name).children())]
    weighted = {name for name in leaves if _has_weights(net.get_submodule(name))}
    # What comes before the first weights is still much the same as the input.
    learned = dropwhile(lambda name: name not in weighted, leaves)
    feeding = [name for name, following in pairwise(learned) if following in weighted and name in usable]

    positions = {ceil(len(feeding) * part / DEFAULT_LAYERS) for part in range(1, DEFAULT_LAYERS + 1)}
    return [name for position, name in enumerate(feeding, 1) if position in positions]


def _has_weights(module: nn.Module) -> bool:
    """Does it mix its inputs by a matrix or a kernel? A norm's scale for each channel doesn't count."""
    return any(parameter.ndim > 1 for parameter in module.parameters())
