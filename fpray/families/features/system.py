"""One step of the recursion on masks: explain what is left, and keep the features that score highly."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fpray.core.rows import Mask, Numbers
from fpray.core.seeds import derive
from fpray.core.work import Failure
from fpray.families.features.explainers.base import Explainer, Query
from fpray.families.features.explainers.keep import keep
from fpray.families.features.explainers.settings import Explaining
from fpray.inputs.cut import Cut
from fpray.recursion.judging import jaccard
from fpray.recursion.loop import System


class Subject(NamedTuple):
    """One input that is being explained."""

    input_id: int
    decoded: Any
    """As the model's medium decodes it."""
    seed: int
    label: int | None = None


def overlap(mask: Mask, other: Mask) -> float:
    """The Jaccard index of two masks."""
    return jaccard(int(np.count_nonzero(mask & other)), int(np.count_nonzero(mask)), int(np.count_nonzero(other)))


@dataclass(frozen=True)
class Masking(System[Mask]):
    """A batch of inputs under one explainer. A state is a mask, and a row is an input's position in the batch."""

    explainer: Explainer[Explaining]
    subjects: Sequence[Subject]
    cut: Cut
    target: Tensor
    """The prediction for each original input. It stays the target, whatever is predicted later."""
    memory: dict[Any, Any] = field(default_factory=dict, init=False)
    """What the explainer keeps from step to step. A copy that `replace` makes starts without it."""
    known_logits: dict[tuple[int, bytes], Numbers] = field(default_factory=dict, init=False)
    """By row and mask, those that the explainer has had to compute."""

    def first_masks(self) -> list[Mask]:
        """Where each row's recursion starts: at the features that differ from the baseline."""
        return list(self.cut.live().numpy())

    def only(self, rows: Sequence[int]) -> Self:
        """The system for some of the rows, which are numbered anew."""
        index = torch.tensor(rows, dtype=torch.int64)
        subjects = [self.subjects[row] for row in rows]
        some = replace(self, subjects=subjects, cut=self.cut[index], target=self.target[index])
        some.memory.update(self.memory)
        return some

    def aimed_at(self, targets: Tensor) -> Self:
        """The system that explains other classes. It need not ask the model again about the same masked inputs."""
        aimed = replace(self, target=targets)
        aimed.memory.update(self.memory)
        return aimed

    def stream(self, row: int, purpose: str, mask: Mask | None = None) -> np.random.RandomState:
        """Randomness that depends on the input and, if given, its state: never on the rest of the batch."""
        state = b"" if mask is None else np.flatnonzero(mask).astype("<i4").tobytes()
        return np.random.RandomState(derive(self.subjects[row].seed, purpose, state))

    def step(self, rows: Sequence[int], states: Sequence[Mask]) -> list[Mask | Failure]:
        following: list[Mask | Failure] = list(states)
        # An empty mask stays empty, so the explainer isn't asked about it.
        places = [place for place, mask in enumerate(states) if mask.any()]
        if places:
            explained = self._explain([rows[place] for place in places], [states[place] for place in places])
            for place, mask in zip(places, explained, strict=True):
                following[place] = mask
        return following

    def _explain(self, rows: Sequence[int], masks: Sequence[Mask]) -> list[Mask | Failure]:
        index = torch.tensor(rows)
        cut = self.cut[index]
        live = torch.from_numpy(np.stack(masks))
        seeds = [self.subjects[row].seed for row in rows]
        query = Query(cut, live.to(cut.x.device), self.target[index], seeds, self.memory)
        scores = self.explainer.scores(query)
        if query.logits:
            for row, mask, logits in zip(rows, masks, query.logits[0].cpu().numpy(), strict=True):
                self.known_logits[row, mask.tobytes()] = logits

        # These rows may all have fewer features than the widest of the whole batch.
        live[:, : cut.width] = keep(scores, live[:, : cut.width], cut.n_features, self.explainer.settings)
        # NaN is not above zero: unchecked, it would pass for convergence to the empty mask.
        are_finite = scores.isfinite().all(1).tolist()
        failure = Failure("the explainer's scores are not finite")
        return [mask if is_finite else failure for mask, is_finite in zip(live.numpy(), are_finite, strict=True)]

    def returned(self, path: Sequence[Mask], earlier: int) -> bool:
        # Masks only shrink, so none but the last can come back.
        return earlier == len(path) - 2 and path[-1].tobytes() == path[earlier].tobytes()

    def empty(self, state: Mask) -> bool:
        return not state.any()
