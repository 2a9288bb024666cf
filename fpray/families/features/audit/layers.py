"""The paper's representations f: what a network's layers make of an input, and their Jacobians."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fpray.core.errors import JobError, nearest
from fpray.families.features.audit.settings import Audit
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.outputs import BeforeSoftmax, Logarithm
from fpray.models.classifiers.tabular import Estimator, Flat

INPUT, LOGITS = "input", "logits"
BY_DEFAULT = 3
WRAPPERS = (Flat, BeforeSoftmax, Logarithm)
"""What fpray may have put round a network."""


@dataclass(frozen=True)
class Layer:
    name: str
    width: int
    directions: int = 0
    """The rows of its Jacobian that are taken: all of them, or so many random mixtures."""

    @property
    def jacobian(self) -> str | None:
        return ("exact" if self.directions == self.width else "estimate") if self.directions else None

    @torch.no_grad()
    def activations(self, model: Classifier, x: Tensor) -> Tensor:
        """(inputs, width), on the CPU. An estimator has no network: of it we know only rows and probabilities."""
        if isinstance(model.net, Estimator):
            return model.medium.vectors(x) if self.name == INPUT else model.logits(x).softmax(1).cpu()
        return torch.cat([self._output(model.net, batch).cpu() for batch in x.split(model.batch_size)])

    @torch.enable_grad()
    def jacobians(self, model: Classifier, x: Tensor, seed: int) -> Tensor:
        """A vector for each input. Their squared distances are those of the Jacobians, exactly or in the mean."""
        signs = np.random.RandomState(seed).choice([-1.0, 1.0], (self.directions, self.width))
        mixtures = x.new_tensor(np.eye(self.width) if self.jacobian == "exact" else signs / self.directions**0.5)
        found = torch.empty(len(x), self.directions, x[0].numel(), dtype=x.dtype)
        for batch, into in zip(x.split(model.batch_size), found.split(model.batch_size), strict=True):
            batch = batch.detach().requires_grad_()
            output = self._output(model.net, batch)
            for row, mixture in enumerate(mixtures):
                (gradient,) = torch.autograd.grad(output, batch, mixture.expand_as(output), retain_graph=True)
                into[:, row] = gradient.flatten(1)
        return found.flatten(1)

    def _output(self, net: nn.Module, x: Tensor) -> Tensor:
        if self.name in (INPUT, LOGITS):
            return x.flatten(1) if self.name == INPUT else net(x.clone())
        seen = []
        # A copy, as the next layer may work in place.
        with own(net).get_submodule(self.name).register_forward_hook(lambda _, __, out: seen.append(out.clone())):
            net(x.clone())
        return seen[0].reshape(len(x), -1)


def own(net: nn.Module) -> nn.Module:
    """The user's network, in which layers have the names that they know."""
    return own(net.net) if isinstance(net, WRAPPERS) else net


def choose(model: Classifier, x: Tensor, audit: Audit) -> list[Layer]:
    """The input, the chosen layers in the order in which they run, and the logits."""
    calls = _calls(model.net, x)
    counts = Counter(name for name, _ in calls)
    widths = {name: width for name, width in calls if width and counts[name] == 1 and name not in (INPUT, LOGITS)}
    for name in (name for name in audit.layers or () if name not in (*widths, INPUT, LOGITS)):
        if name in counts:
            raise JobError(f"audit.layers: `{name}` must run once and give one tensor for the batch. Choose another.")
        raise JobError(f"audit.layers: the model runs no layer `{name}`. {nearest(name, [*widths, INPUT, LOGITS])}")
    wanted = _defaults(own(model.net), [name for name, _ in calls], widths) if audit.layers is None else audit.layers
    deeper = {name: width for name, width in widths.items() if name in wanted} | {LOGITS: model.n_classes}
    directions = audit.directions if model.differentiable else 0
    return [Layer(INPUT, x[0].numel()), *(Layer(name, width, min(width, directions)) for name, width in deeper.items())]


@torch.no_grad()
def _calls(net: nn.Module, x: Tensor) -> list[tuple[str, int | None]]:
    """The modules in the order in which they finish, with the width of those that give a vector for each input."""
    calls = []

    def note(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        batched = isinstance(output, Tensor) and output.is_floating_point() and output.shape[:1] == x.shape[:1]
        calls.append((name, output[0].numel() if batched else None))

    hooks = [module.register_forward_hook(partial(note, name)) for name, module in own(net).named_modules() if name]
    try:
        net(x.clone())
    finally:
        for hook in hooks:
            hook.remove()
    return calls


def _defaults(net: nn.Module, called: list[str], usable: dict[str, int]) -> list[str]:
    """Spread evenly, and ending with the one that the last weights read."""
    leaves = [name for name in called if not list(net.get_submodule(name).children())]
    weighted = {name for name in leaves if any(weight.ndim > 1 for weight in net.get_submodule(name).parameters())}
    start = next((place for place, name in enumerate(leaves) if name in weighted), 0)
    feeding = [name for name, following in pairwise(leaves[start:]) if following in weighted and name in usable]
    places = {-(-len(feeding) * part // BY_DEFAULT) for part in range(1, BY_DEFAULT + 1)}
    return [name for place, name in enumerate(feeding, 1) if place in places]
