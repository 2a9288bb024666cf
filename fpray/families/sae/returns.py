"""Has a path come back to one of its states? Only the few that are near the new one are looked at.

A repeated set of latents is not a return: the vector has to be the same too.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fpray.families.sae.states import Activation, History

STEP_TOLERANCE = 1e-5
"""The largest relative step that counts as none. float32's floor is 4e-8, and 1e-2 lets diverging runs pass."""
CYCLE_TOLERANCE = 1e-3
"""A cycle closes to within this share of its smallest step. A damped oscillation doesn't."""
N_DIRECTIONS = 3
MARK_ROUNDING = 1e-12
"""As a share of the norm, this is far more than a mark's error in float64."""
DISTANCE_ROUNDING = 1e-3
"""And this is far more than a distance's, as a share of it."""


class StateMarker:
    """Gives each vector a few marks. Two vectors are at least as far apart as any of their marks."""

    def __init__(self, starts: Tensor) -> None:
        self.starts = starts.double()
        directions = np.random.RandomState(0).randn(starts.shape[1], N_DIRECTIONS)
        self.directions = torch.from_numpy(directions / np.linalg.norm(directions, axis=0)).to(starts.device)

    def __call__(self, vectors: Tensor, rows: Tensor) -> list[list[float]]:
        """For vectors in float64, each of the path that began at its row of the starts."""
        along = vectors @ self.directions
        from_start = (vectors - self.starts[rows]).norm(dim=1, keepdim=True)
        norms = vectors.norm(dim=1, keepdim=True)
        # The first sorts the states. Each of its parts stays the same along some kind of path, but hardly all three.
        blend = (along[:, :1] + from_start + 2 * norms) / 4
        return torch.cat([blend, norms, from_start, along], dim=1).tolist()


class Trail:
    """The states of one path. It also has them in the order of their first marks, to find those near a new one."""

    def __init__(self, first: Activation) -> None:
        self.path = [first]
        self.by_mark = [first]
        self.marks = [first.marks[0]]

    def add(self, state: Activation) -> None:
        self.path.append(state)
        place = bisect_left(self.marks, state.marks[0])
        self.marks.insert(place, state.marks[0])
        self.by_mark.insert(place, state)

    def stays(self, new: Activation) -> bool:
        """Is the new state the last one again?"""
        return new.moved <= self._tolerance(new) and (new.repeats or new.step == 1)

    def near(self, new: Activation) -> list[Activation]:
        """The states that the new one may be a return to. No other can be."""
        reach = (1 + DISTANCE_ROUNDING) * self._widest_gap(new) + MARK_ROUNDING * max(new.norm, self.path[0].norm)
        start = bisect_left(self.marks, new.marks[0] - reach)
        stop = bisect_right(self.marks, new.marks[0] + reach, start)
        if start == stop:
            return []
        return [old for old in self.by_mark[start:stop] if _are_alike(old, new, reach)]

    def closes(self, old: Activation, new: Activation, distance: float) -> bool:
        """Does the new state, at this distance from the old one, close a cycle?"""
        if distance > self._widest_gap(new):
            return False
        return all(distance <= CYCLE_TOLERANCE * state.moved for state in self.path[old.step + 1 :])

    def _widest_gap(self, new: Activation) -> float:
        """How far the new state may be from one that it returns to."""
        return min(self._tolerance(new), CYCLE_TOLERANCE * new.moved)

    def _tolerance(self, new: Activation) -> float:
        # Relative to the first norm too, or a decay to zero would never end.
        return STEP_TOLERANCE * max(new.norm, self.path[0].norm)


def note_returns(arrivals: Sequence[tuple[Trail, Activation]], history: History) -> None:
    """Give each new state its `period`, if it has one, and add it to its trail."""
    suspects = []
    for trail, new in arrivals:
        if trail.stays(new):
            new.period = 1
        else:
            suspects += [(trail, old, new) for old in trail.near(new)]

    if suspects:
        differences = history.at([new for _, _, new in suspects]) - history.at([old for _, old, _ in suspects])
        for (trail, old, new), distance in zip(suspects, differences.double().norm(dim=1).tolist(), strict=True):
            period = new.step - old.step
            is_shortest = new.period is None or period < new.period
            if is_shortest and trail.closes(old, new, distance):
                new.period = period

    for trail, new in arrivals:
        trail.add(new)


def _are_alike(old: Activation, new: Activation, reach: float) -> bool:
    if old.step > 0 and old.fingerprint != new.fingerprint:  # The first state has no latents to compare.
        return False
    return all(abs(mark - other) <= reach for mark, other in zip(old.marks, new.marks, strict=True))
