"""What Theorems 1 and 2 assume and claim, tried on the job's own explainer."""

import numpy as np

from fpray.core.work import Failure, Record
from fpray.families.features.controls import Traced


def monotone(real: Traced, row: int) -> Record:
    """Does A ⊆ B give ε(A) ⊆ ε(B)? B is each state of the trace, and A is B less a random part, of up to a half.

    Two states of one trace would not do as the pair: they pass by construction.
    """
    trace, stream = real.traces[row], real.system.stream(row, "monotone")
    explained = trace.path[1:] + ([] if trace.closing is None else [trace.closing])
    parts, expected = [], []
    for whole, explanation in zip(trace.path, explained, strict=False):
        if (size := int(whole.sum())) > 1:
            parts.append(whole.copy())
            parts[-1][stream.permutation(np.flatnonzero(whole))[: 1 + stream.randint(size // 2)]] = False
            expected.append(explanation)
    pairs = zip(real.system.step([row] * len(parts), parts), expected, strict=True)
    nested = [not (found & ~bound).any() for found, bound in pairs if not isinstance(found, Failure)]
    return {"nested_pairs": len(nested), "monotone_pairs": sum(nested)}


def minimal(real: Traced, row: int) -> Record:
    """Can any single feature of a fixed point go, with the properties still true? Only asked where they are true."""
    trace, steps = real.traces[row], real.steps[row]
    if trace.period != 1 or not steps[-1]["holds"] or not trace.path[-1].any():
        return {}
    mask, removable = trace.path[-1], []
    live = np.flatnonzero(mask)
    for some in np.array_split(live, -(-len(live) // 256)):
        seen = real.observer.see(real.system, [row] * len(some), [mask & (np.arange(len(mask)) != i) for i in some])
        for step in seen:
            step["step"] = len(steps)
        real.observer.test(real.system, row, seen, steps[0])
        removable += [int(feature) for feature, step in zip(some, seen, strict=True) if step["holds"]]
    return {"minimal": not removable, "removable": len(removable), "first_removable": min(removable, default=None)}


BY_NAME = {"monotone": monotone, "minimal": minimal}
