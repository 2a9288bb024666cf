"""LRP by captum itself, for `engine: reference`."""

import copy
import warnings
from functools import cached_property

import torch
from torch import Tensor, nn

from fpray.core.errors import JobError, describe
from fpray.families.features.explainers import captum_internals
from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import OneByOne, Query, of_target
from fpray.families.features.explainers.hookable import stop_working_in_place
from fpray.families.features.explainers.lrp import LrpExplainer, of_logits_size

SPLIT_EPSILON = 1e-30
"""Splitting the signs must lose no relevance, so its epsilon does nothing but avoid a division by zero."""
MOST_DISAGREEMENT = 0.05
"""The share of all relevance that captum may place otherwise than the tuned engine does."""


class SplitSigns(nn.Module):
    """Each channel as two that are never negative. captum's z+ and gamma are right only for such inputs."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        return _with_negatives(x, self.dim).relu()


class CaptumLrp(OneByOne[blocks.Lrp]):
    """Runs captum's LRP on a copy of the network, once that has been shown to agree with the tuned engine."""

    def score(self, query: Query) -> Tensor:
        from captum.attr import LRP

        self._give_rules()  # captum takes them off again after every call.
        with warnings.catch_warnings(action="ignore"):
            relevance = LRP(self._net).attribute(query.x.requires_grad_(), query.target)
        scores = query.cut.pool(relevance)
        if self.settings.rule == "z+":
            scores = of_logits_size(scores, of_target(self.model.logits(query.x), query.target))
        return scores[0]

    def check(self, query: Query) -> None:
        # captum sees only modules: past a residual `+` its relevance adds up to anything, with no warning.
        tuned = LrpExplainer(self.model, self.settings, self.given)
        tuned.check(query)
        fix = "Use `engine: tuned`."
        try:
            scores = self.scores(query)
            expected = tuned.scores(query)
        except (TypeError, RuntimeError) as error:
            raise JobError(f"explainer.engine: captum's LRP fails on this model: {describe(error)} {fix}") from error
        if (scores - expected).abs().sum() > MOST_DISAGREEMENT * expected.abs().sum():
            raise JobError(f"explainer.engine: captum's LRP misses operations outside this model's modules. {fix}")

    @cached_property
    def _net(self) -> nn.Module:
        """The same function, in the form that captum takes."""
        net = nn.Sequential(copy.deepcopy(self.model.net))
        for parent in list(net.modules()):
            for name, layer in list(parent.named_children()):
                stop_working_in_place(layer)
                if isinstance(layer, nn.Flatten | nn.Identity):
                    captum_internals.exempt_from_rules(layer)
                if isinstance(layer, nn.Conv2d | nn.Linear) and self.settings.rule != "epsilon":
                    setattr(parent, name, _on_split_signs(layer))
        return net

    def _give_rules(self) -> None:
        for layer in self._net.modules():
            if isinstance(layer, SplitSigns):
                captum_internals.give_epsilon_rule(layer, SPLIT_EPSILON)
            elif captum_internals.takes_rule(layer):
                self._give_rule(layer)

    def _give_rule(self, layer: nn.Module) -> None:
        settings = self.settings
        if settings.rule == "epsilon" or not isinstance(layer, nn.Conv2d | nn.Linear):
            captum_internals.give_epsilon_rule(layer, settings.epsilon)
        elif settings.gamma is None:
            captum_internals.give_z_plus_rule(layer, settings.epsilon)
        else:
            captum_internals.give_gamma_rule(layer, settings.epsilon, settings.gamma)


def _on_split_signs(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    """The layer, changed to read the output of `SplitSigns`, with that before it. The two give the same outputs."""
    layer.weight = nn.Parameter(_with_negatives(layer.weight, 1), requires_grad=False)
    channel_dim = -1 if isinstance(layer, nn.Linear) else 1
    return nn.Sequential(SplitSigns(channel_dim), layer)


def _with_negatives(x: Tensor, dim: int) -> Tensor:
    """Twice as long in `dim`, where each entry is followed by its negative."""
    dim %= x.ndim
    return torch.stack([x, -x], dim + 1).flatten(dim, dim + 1)
