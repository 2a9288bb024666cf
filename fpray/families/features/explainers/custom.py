"""The user's own function as an explainer."""

import inspect

import torch
from torch import Tensor

from fpray.core.global_seeds import seeded
from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import OneByOne, Query
from fpray.inputs.cut import Cut


class UsersFunction(OneByOne[blocks.Custom]):
    """Calls `function(model, x, target)` for each input. It may score each place, or each feature."""

    needs_gradient = False

    def score(self, query: Query) -> Tensor:
        cut = query.cut
        scores = self._call(query)
        if scores.shape in _shapes_by_place(cut):
            places = cut.segments.shape[1:]
            return cut.pool(scores.reshape(1, -1, *places))[0]
        if scores.shape not in ((cut.width,), (1, cut.width)):
            fix = f"Return the input's, {list(cut.x.shape)}, or one score for each of its {cut.width} features."
            self.refuse(f"gives scores of the shape {list(scores.shape)}", fix)
        return scores.flatten().cpu().double()

    def _call(self, query: Query) -> Tensor:
        """The function also gets those extras that it has a parameter for. Each tensor is its own to change."""
        function = self.given.functions[self.settings.source]
        extras = {"baseline": query.cut.baseline, "segments": query.cut.segments, "mask": query.masks}
        parameters = inspect.signature(function).parameters
        arguments = {name: extras[name].clone() for name in parameters if name in extras}
        with seeded(query.seeds[0], self.model.device), torch.enable_grad():
            scores = function(self.model.net, query.x.clone(), int(query.target), **arguments)
            return torch.as_tensor(scores).detach()


def _shapes_by_place(cut: Cut) -> list[tuple[int, ...]]:
    """The shapes of a score for each place of one input: with or without its channels, and as a batch or not."""
    _, n_channels, *places = cut.x.shape
    return [(1, n_channels, *places), (n_channels, *places), (1, 1, *places), (1, *places), tuple(places)]
