"""The recursion on masks: one step of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.core.seeds import derive
from fpray.core.work import Failure
from fpray.families.features.explainers.base import Explainer, Query
from fpray.families.features.keep import keep
from fpray.inputs.cut import Cut
from fpray.recursion.loop import System
from fpray.recursion.verdict import jaccard

Mask = NDArray[np.bool_]


def overlap(mask: Mask, other: Mask) -> float:
    return jaccard(*(int(np.count_nonzero(each)) for each in (mask & other, mask, other)))


@dataclass(frozen=True)
class Masking(System[Mask]):
    explainer: Explainer
    cut: Cut
    target: Tensor
    """The prediction for each original input. It stays the target, whatever is predicted later."""
    seeds: Sequence[int]
    inputs: Sequence[Any]
    labels: Sequence[int | None]
    memory: dict[Any, Any] = field(default_factory=dict, init=False)
    """The explainer's. A changed copy of the system starts without."""
    logits: dict[tuple[int, bytes], NDArray[Any]] = field(default_factory=dict, init=False)
    """By row and mask, those that the explainer has had to compute."""

    def of(self, rows: Sequence[int]) -> Self:
        index = torch.tensor(rows, dtype=torch.int64)
        lists: Any = {name: [getattr(self, name)[row] for row in rows] for name in ("seeds", "inputs", "labels")}
        return replace(self, cut=self.cut[index], target=self.target[index], **lists)

    def stream(self, row: int, purpose: str, mask: Mask | None = None) -> np.random.RandomState:
        """Randomness that depends on the input and, if given, its state: never on the rest of the batch."""
        state = b"" if mask is None else np.flatnonzero(mask).astype("<i4").tobytes()
        return np.random.RandomState(derive(self.seeds[row], purpose, state))

    def step(self, rows: Sequence[int], states: Sequence[Mask]) -> list[Mask | Failure]:
        following: list[Mask | Failure] = list(states)
        asked = [i for i, mask in enumerate(states) if mask.any()]
        if not asked:
            return following
        index = torch.tensor([rows[i] for i in asked])
        cut, live = self.cut[index], torch.from_numpy(np.stack([states[i] for i in asked]))
        seeds = [self.seeds[rows[i]] for i in asked]
        scores = self.explainer.scores(
            query := Query(cut, live.to(cut.x.device), self.target[index], seeds, self.memory)
        )
        for logits in query.logits[:1]:
            self.logits.update(zip(((rows[i], states[i].tobytes()) for i in asked), logits.cpu().numpy(), strict=True))
        live[:, : cut.width] = keep(scores, live[:, : cut.width], cut.n_features.cpu(), self.explainer.settings)
        # NaN is not above zero: unchecked, it would pass for convergence to the empty mask.
        for i, mask, finite in zip(asked, live.numpy(), scores.isfinite().all(1).tolist(), strict=True):
            following[i] = mask if finite else Failure("the explainer's scores are not finite")
        return following

    def returned(self, path: Sequence[Mask], earlier: int) -> bool:
        # Masks only shrink, so none but the last can come back.
        return earlier == len(path) - 2 and path[-1].tobytes() == path[earlier].tobytes()

    def empty(self, state: Mask) -> bool:
        return not state.any()
