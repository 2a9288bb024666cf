"""The recursion on masks: one step of it, and what is observed of a state."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.families.features.cut import Cut
from fpray.families.features.explainers.base import Explainer, Query
from fpray.families.features.keep import keep
from fpray.recursion.loop import System
from fpray.recursion.verdict import jaccard
from fpray.work import Failure, Record

Mask = NDArray[np.bool_]


@dataclass
class Masking(System[Mask]):
    explainer: Explainer
    cut: Cut
    target: Tensor
    """The prediction for each original image. It stays the target, whatever is predicted later."""
    seeds: Sequence[int]
    memory: dict[int, Any] = field(default_factory=dict)

    def step(self, rows: Sequence[int], states: Sequence[Mask]) -> list[Mask | Failure]:
        following: list[Mask | Failure] = list(states)
        asked = [i for i, mask in enumerate(states) if mask.any()]
        if not asked:
            return following
        index = torch.tensor([rows[i] for i in asked])
        cut, live = self.cut[index], torch.from_numpy(np.stack([states[i] for i in asked]))
        seeds = [self.seeds[rows[i]] for i in asked]
        scores = self.explainer.scores(Query(cut, live.to(cut.x.device), self.target[index], seeds, self.memory))
        live[:, : cut.width] = keep(scores, live[:, : cut.width], cut.n_features.cpu(), self.explainer.settings)
        # NaN is not above zero: unchecked, it would pass for convergence to the empty mask.
        for i, mask, finite in zip(asked, live.numpy(), scores.isfinite().all(1).tolist(), strict=True):
            following[i] = mask if finite else Failure("the explainer's scores are not finite")
        return following

    def returned(self, path: Sequence[Mask], earlier: int) -> bool:
        return path[-1].tobytes() == path[earlier].tobytes()

    def empty(self, state: Mask) -> bool:
        return not state.any()

    def observe(self, paths: Sequence[Sequence[Mask]]) -> list[list[Record]]:
        """The steps of every row's path, from one pass over all their states."""
        model = self.explainer.model
        rows = torch.tensor([row for row, path in enumerate(paths) for _ in path])
        masks = torch.from_numpy(np.stack([mask for path in paths for mask in path]))
        batches = zip(rows.split(model.batch_size), masks.split(model.batch_size), strict=True)
        logits = torch.cat([model.logits(self.cut[r].support(m.to(model.device))) for r, m in batches]).cpu()
        target = self.target.cpu()[rows]
        confidence = logits.double().softmax(1).gather(1, target[:, None])[:, 0]
        seen = zip(logits.isfinite().all(1).tolist(), logits.argmax(1).tolist(), confidence.tolist(), strict=True)

        steps: list[list[Record]] = [[] for _ in paths]
        facts = zip(self.target.tolist(), self.cut.n_features.tolist(), self.cut.shares().numpy(), strict=True)
        for path, records, (first, n_features, shares) in zip(paths, steps, facts, strict=True):
            sizes = [int(np.count_nonzero(mask)) for mask in path]
            for k, (mask, (finite, prediction, probability)) in enumerate(zip(path, seen, strict=False)):
                # Step 0 is the target by definition, even where a tie could round the other way.
                prediction = first if k == 0 else prediction if finite else None
                records.append(
                    {
                        "prediction": prediction,
                        "holds": prediction == first,
                        "confidence": probability if finite else None,
                        "size": sizes[k],
                        "kept_share": float(shares[mask].sum()),
                        "jaccard_previous": jaccard(sizes[k], sizes[k], sizes[k - 1]) if k else None,
                        "jaccard_first": jaccard(sizes[k], sizes[k], sizes[0]),
                        "mask": mask[:n_features],
                    }
                )
        return steps
