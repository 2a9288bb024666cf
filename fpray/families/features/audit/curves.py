"""Definitions 1 to 3 and Theorem 3, from the distances of pairs: g between explanations, f between representations.

A block keeps the worst pair in each cell of a grid that all blocks share. A curve is their running maximum.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from fpray.core.work import Record
from fpray.families.features.audit.pairs import Distances

Witness = Callable[[int], Record]
"""From a pair's number to the columns that name it."""
PER_OCTAVE = 4
"""`_audit.sql` has this number too."""
NEAR = 0.5
"""Of the typical distance."""


def ceiling(distances: Distances, per_octave: int) -> Distances:
    """The next point of the grid, which has 0 and the powers of a root of 2."""
    with np.errstate(divide="ignore"):
        return 2.0 ** (np.ceil(np.log2(distances) * per_octave) / per_octave)


def curves(g: Distances, f: Distances, jacobian: Distances | None, witness: Witness) -> Iterator[Record]:
    yield from _cells("beta", {"epsilon": ceiling(g, PER_OCTAVE)}, g, f, witness)
    yield from _cells("gamma", {"epsilon": ceiling(f, PER_OCTAVE)}, f, g, witness)
    if jacobian is not None:
        yield from _cells("second order", {"epsilon": ceiling(f, 1), "epsilon1": ceiling(jacobian, 1)}, f, g, witness)


def _cells(
    curve: str, grid: dict[str, Distances], given: Distances, values: Distances, witness: Witness
) -> Iterator[Record]:
    _, cells, counts = np.unique(np.stack(list(grid.values()), 1), axis=0, return_inverse=True, return_counts=True)
    worst = np.lexsort((values, cells.ravel()))[counts.cumsum() - 1]
    for pair, count in zip(worst.tolist(), counts.tolist(), strict=True):
        cell = {name: points[pair] for name, points in grid.items()}
        yield {"curve": curve, "pairs": count, "distance": given[pair], "value": values[pair]} | cell | witness(pair)


def scales(g: Distances, f: Distances, random: NDArray[np.intp]) -> Record:
    """One point of each curve, in units of the random pairs' median, so that a small explanation gains nothing."""
    typical_g, typical_f = float(np.median(g[random])), float(np.median(f[random]))
    found: Record = {"typical_g": typical_g, "typical_f": typical_f}
    near = {"beta": (f[g <= NEAR * typical_g], typical_f), "gamma": (g[f <= NEAR * typical_f], typical_g)}
    for curve, (values, unit) in near.items():
        found |= {curve: values.max() / unit if len(values) and unit else None, f"{curve}_pairs": len(values)}
    return found


def slopes(
    gradient: Distances, f: Distances, jacobian: Distances, same_class: NDArray[np.bool_], witness: Witness
) -> Iterator[Record]:
    """The least constant that Theorem 3's O(epsilon0 + epsilon1) can hide, within classes and across them."""
    for same in (True, False):
        if len(pairs := np.flatnonzero((same_class == same) & (f + jacobian > 0))):
            ratios = gradient[pairs] / (f + jacobian)[pairs]
            yield {"same_class": same, "pairs": len(pairs), "slope": ratios.max()} | witness(pairs[ratios.argmax()])
