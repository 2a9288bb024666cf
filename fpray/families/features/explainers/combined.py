"""The intersection and the union of explainers: of the features that each would keep."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import Explainer, Query
from fpray.families.features.explainers.keep import keep


@dataclass
class Combined(Explainer[blocks.Combination]):
    """Its parts vote on each feature. In an intersection the lowest vote counts, and in a union the highest."""

    parts: Sequence[Explainer[blocks.Explaining]]

    def passes(self, n_features: int) -> int:
        return sum(part.passes(n_features) for part in self.parts)

    def check(self, query: Query) -> None:
        for part in self.parts:
            part.check(query)

    def scores(self, query: Query) -> Tensor:
        votes = torch.stack([_votes(part, query) for part in self.parts])
        if isinstance(self.settings, blocks.Intersection):
            return votes.amin(0)
        return votes.amax(0)


def _votes(part: Explainer[blocks.Explaining], query: Query) -> Tensor:
    """1 for the features that this part keeps. The others are below zero by their rank, for `max_removed` to go by."""
    live = query.masks[:, : query.cut.width].cpu()
    scores = part.scores(query)
    kept = keep(scores, live, query.cut.n_features, part.settings)

    best_first = scores.where(live, -torch.inf).argsort(dim=1, descending=True, stable=True)
    ranks = best_first.argsort(1)
    votes = torch.where(kept, 1, -1 - ranks).double()
    # A score that is not finite is its input's error, which a vote must not hide.
    return votes.where(scores.isfinite(), torch.nan)
