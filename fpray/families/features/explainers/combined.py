"""The intersection and the union of explainers: of the features that each would keep."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fpray.families.features.explainers.base import Explainer, Query
from fpray.families.features.keep import keep


@dataclass
class Combined(Explainer):
    parts: Sequence[Explainer]

    def passes(self, n_features: int) -> int:
        return sum(part.passes(n_features) for part in self.parts)

    def check(self, query: Query) -> None:
        for part in self.parts:
            part.check(query)

    def scores(self, query: Query) -> Tensor:
        """Above zero for just the features that stay. Below, by rank, for `max_removed` to go by."""
        live, signed = query.masks[:, : query.cut.width].cpu(), []
        for part in self.parts:
            scores = part.scores(query)
            ranks = scores.where(live, -torch.inf).argsort(dim=1, descending=True, stable=True).argsort(1)
            kept = keep(scores, live, query.cut.n_features.cpu(), part.settings)
            signed.append(torch.where(kept, 1, -1 - ranks) + 0 * scores)  # A NaN stays one.
        return torch.stack(signed).amin(0) if self.settings.name == "intersection" else torch.stack(signed).amax(0)
