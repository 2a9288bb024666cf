"""Has a path come back to one of its states? It takes as long to tell at step 5,000 as at step 5.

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
N_MARKS = 4
MARK_ROUNDING = 1e-12
"""As a share of the norm, this is far more than a mark's error in float64."""


def marking_directions(width: int, device: torch.device) -> Tensor:
    """(width, marks): the unit vectors along which a state's marks are taken."""
    directions = np.random.RandomState(0).randn(width, N_MARKS)
    return torch.from_numpy(directions / np.linalg.norm(directions, axis=0)).to(device)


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
        return new.moved <= self._tolerance(new) and _have_same_latents(self.path[-1], new)

    def near(self, new: Activation) -> list[Activation]:
        """The states that the new one may be a return to. No other can be."""
        farthest = min(self._tolerance(new), CYCLE_TOLERANCE * new.moved)
        reach = 2 * farthest + MARK_ROUNDING * new.norm
        start = bisect_left(self.marks, new.marks[0] - reach)
        stop = bisect_right(self.marks, new.marks[0] + reach, start)
        if start == stop:
            return []
        return [old for old in self.by_mark[start:stop] if _are_alike(old, new, reach)]

    def closes(self, old: Activation, new: Activation, distance: float) -> bool:
        """Does the new state, at this distance from the old one, close a cycle?"""
        if distance > min(self._tolerance(new), CYCLE_TOLERANCE * new.moved):
            return False
        return all(distance <= CYCLE_TOLERANCE * state.moved for state in self.path[old.step + 1 :])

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


def _have_same_latents(old: Activation, new: Activation) -> bool:
    return old.step == 0 or old.fingerprint == new.fingerprint  # The first state has none to compare.


def _are_alike(old: Activation, new: Activation, reach: float) -> bool:
    if not _have_same_latents(old, new):
        return False
    return all(abs(mark - other) <= reach for mark, other in zip(old.marks, new.marks, strict=True))
