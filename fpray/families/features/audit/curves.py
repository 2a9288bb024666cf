"""Definitions 1 to 3 and Theorem 3, from the distances of pairs: g between explanations, f between representations.

A block keeps the worst pair in each cell of a grid that all blocks share. A curve is their running maximum.
A pair is known by its position in the arrays of distances.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpray.families.features.audit.pairs import Distances

CELLS_PER_OCTAVE = 4
"""`sql/_views.sql` has this number too."""
SECOND_ORDER_CELLS_PER_OCTAVE = 1
NEAR = 0.5
"""Two points are near within this share of the typical distance."""


class Cell(NamedTuple):
    """One cell of a curve's grid, and the worst of the pairs in it."""

    curve: str
    epsilon: float
    epsilon1: float | None
    pairs: int
    worst_pair: int
    distance: float
    value: float


class Scale(NamedTuple):
    """One point of each curve, in units of the typical distance."""

    typical_g: float
    typical_f: float
    beta: float | None
    beta_pairs: int
    gamma: float | None
    gamma_pairs: int


class Slope(NamedTuple):
    """The steepest of the pairs within classes, or of those across them."""

    same_class: bool
    pairs: int
    steepest_pair: int
    slope: float


def ceiling(distances: Distances, cells_per_octave: int) -> Distances:
    """The next point of the grid, which has 0 and the powers of a root of 2."""
    with np.errstate(divide="ignore"):
        return 2.0 ** (np.ceil(np.log2(distances) * cells_per_octave) / cells_per_octave)


def curves(g: Distances, f: Distances, jacobian: Distances | None) -> Iterator[Cell]:
    """The cells of beta and gamma and, given the Jacobians' distances, of gamma's second-order form."""
    yield from _cells("beta", [ceiling(g, CELLS_PER_OCTAVE)], distances=g, values=f)
    yield from _cells("gamma", [ceiling(f, CELLS_PER_OCTAVE)], distances=f, values=g)
    if jacobian is not None:
        grid = [ceiling(f, SECOND_ORDER_CELLS_PER_OCTAVE), ceiling(jacobian, SECOND_ORDER_CELLS_PER_OCTAVE)]
        yield from _cells("second order", grid, distances=f, values=g)


def _cells(curve: str, grid: list[Distances], distances: Distances, values: Distances) -> Iterator[Cell]:
    _, cell_of_pair, counts = np.unique(np.stack(grid, 1), axis=0, return_inverse=True, return_counts=True)
    by_cell_and_value = np.lexsort((values, cell_of_pair.ravel()))
    worst_pairs = by_cell_and_value[counts.cumsum() - 1]
    for pair, count in zip(worst_pairs.tolist(), counts.tolist(), strict=True):
        epsilon1 = grid[1][pair] if len(grid) > 1 else None
        yield Cell(curve, grid[0][pair], epsilon1, count, pair, distances[pair], values[pair])


def scales(g: Distances, f: Distances, random_pairs: NDArray[np.intp]) -> Scale:
    """The typical distance is the random pairs' median. In its units, a small explanation gains nothing."""
    typical_g = float(np.median(g[random_pairs]))
    typical_f = float(np.median(f[random_pairs]))
    f_where_g_is_near = f[g <= NEAR * typical_g]
    g_where_f_is_near = g[f <= NEAR * typical_f]
    return Scale(
        typical_g=typical_g,
        typical_f=typical_f,
        beta=_farthest(f_where_g_is_near, typical_f),
        beta_pairs=len(f_where_g_is_near),
        gamma=_farthest(g_where_f_is_near, typical_g),
        gamma_pairs=len(g_where_f_is_near),
    )


def _farthest(distances: Distances, unit: float) -> float | None:
    if len(distances) == 0 or unit == 0:
        return None
    return float(distances.max()) / unit


def slopes(gradient: Distances, f: Distances, jacobian: Distances, same_class: NDArray[np.bool_]) -> Iterator[Slope]:
    """The least constant that Theorem 3's O(epsilon0 + epsilon1) can hide, within classes and across them."""
    run = f + jacobian
    for within_class in (True, False):
        pairs = np.flatnonzero((same_class == within_class) & (run > 0))
        if len(pairs):
            ratios = gradient[pairs] / run[pairs]
            yield Slope(within_class, len(pairs), int(pairs[ratios.argmax()]), float(ratios.max()))
