"""What the model makes of each state, and whether the job's properties hold there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fpray.core.work import Record
from fpray.families.features.properties import NONE_FOUND, REFUTED, Robust, Stable
from fpray.families.features.surroundings import counterexample, stability
from fpray.families.features.system import Mask, Masking
from fpray.models.classifiers.classifier import Classifier
from fpray.recursion import properties
from fpray.recursion.properties import Custom, Property, classified
from fpray.recursion.verdict import jaccard


@dataclass(frozen=True)
class Observer:
    model: Classifier
    properties: Sequence[Property]

    def paths(self, system: Masking, paths: Sequence[Sequence[Mask]]) -> list[list[Record]]:
        """The steps of every row's path, from one pass over all their states."""
        seen = iter(
            self.see(system, [row for row, path in enumerate(paths) for _ in path], [m for p in paths for m in p])
        )
        found = [[next(seen) for _ in path] for path in paths]
        for row, (steps, target) in enumerate(zip(found, system.target.tolist(), strict=True)):
            # Step 0 is the target by definition, even where a tie could round the other way.
            steps[0]["prediction"] = target
            for k, step in enumerate(steps):
                size = step["size"]
                step["step"], step["jaccard_first"] = k, jaccard(size, size, steps[0]["size"])
                step["jaccard_previous"] = jaccard(size, size, steps[k - 1]["size"]) if k else None
            self.test(system, row, steps, steps[0])
        return found

    def see(self, system: Masking, rows: Sequence[int], masks: Sequence[Mask]) -> list[Record]:
        """A record for each of these masks of these rows."""
        if not rows:
            return []
        logits, stacked = self._logits(system, rows, masks), np.stack(masks)
        records = classified(logits, system.target[list(rows)].tolist(), [system.labels[row] for row in rows])
        shares, widths = self.model.medium.shares(system.cut).numpy(), system.cut.n_features.tolist()
        kept = np.einsum("ij,ij->i", shares[list(rows)], stacked[:, : shares.shape[1]]).tolist()
        facts = zip(records, rows, masks, np.count_nonzero(stacked, axis=1).tolist(), kept, logits, strict=True)
        for record, row, mask, size, share, own in facts:
            record.update(size=size, kept_share=share, mask=mask[: widths[row]], logits=own)
        return records

    def _logits(self, system: Masking, rows: Sequence[int], masks: Sequence[Mask]) -> NDArray[Any]:
        found = [system.logits.get((row, mask.tobytes())) for row, mask in zip(rows, masks, strict=True)]
        missing = [i for i, logits in enumerate(found) if logits is None]
        for start in range(0, len(missing), self.model.batch_size):
            some = missing[start : start + self.model.batch_size]
            x = system.cut[torch.tensor([rows[i] for i in some])].support(
                torch.from_numpy(np.stack([masks[i] for i in some]))
            )
            for i, logits in zip(some, self.model.logits(x).cpu().numpy(), strict=True):
                found[i] = logits
        return np.array(found)

    def test(self, system: Masking, row: int, steps: Sequence[Record], first: Record) -> None:
        """Add the properties' results to states of one row."""
        for wanted in self.properties:
            for step in steps if isinstance(wanted, Robust | Stable | Custom) else ():
                if step["prediction"] is not None:
                    step |= self._look_closer(system, row, step, wanted)
        properties.test(self.properties, steps, first)

    def _look_closer(self, system: Masking, row: int, step: Record, wanted: Property) -> Record:
        mask = step["mask"]
        x = system.cut[row : row + 1].support(torch.from_numpy(mask)[None])
        if isinstance(wanted, Robust):
            room, stream = self.model.medium.room(x), system.stream(row, "robust", mask)
            other = counterexample(self.model, x, step["prediction"], room, wanted, stream)
            return {"robustness": NONE_FOUND if other is None else REFUTED, "counterexample_class": other}
        if isinstance(wanted, Stable):
            return {"stability": stability(system, row, mask, self.model.medium.room(x), wanted)}
        return {"input": self.model.medium.natural(system.inputs[row], x[0], mask)}
