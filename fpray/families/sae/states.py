"""The states of a recursion on activations. Their vectors stay on the device, and the host gets a few numbers."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fpray.core.rows import Integers, Numbers
from fpray.recursion.loop import Trace

EARLIEST_REPEAT = 2
"""The first state has no latents, so step 1 can't repeat any."""


@dataclass(slots=True, kw_only=True)
class Activation:
    """A state: the model's own activation, or a reconstruction of the state before. The first has no latents."""

    step: int
    place: int
    """Its vector's row in the `History`."""
    norm: float
    marks: Sequence[float]
    """What a `StateMarker` gives it."""
    moved: float = math.nan
    """Its distance from the state before."""
    size: int = 0
    """How many latents are active in the code that decoded to it."""
    shared_with_previous: int = 0
    """How many of those the state before has too."""
    shared_with_first: int = 0
    """How many of them step 1 has."""
    fingerprint: int = 0
    """A hash of them."""
    latents: Integers | None = None
    """They themselves, in rising order, unless they are too many to store."""
    values: Numbers | None = None
    """The value of each of those."""
    repeats: bool = False
    """Are its latents those of the state before?"""
    has_repeated: bool = False
    """Does it repeat, or did an earlier state?"""
    bound: float = math.inf
    """The norm beyond which its path has diverged."""
    has_diverged: bool = False
    """Is it beyond the bound, or was an earlier state?"""
    period: int | None = None
    """How many steps ago the path was here, if it has been."""


class History:
    """The vectors of all the states of a batch, in the order in which they came."""

    def __init__(self, first: Tensor) -> None:
        self._room = first
        self._length = len(first)
        self.most = sys.maxsize
        """How many there can come to be. No room is made for more."""

    @property
    def vectors(self) -> Tensor:
        """(states, width)"""
        return self._room[: self._length]

    def at(self, states: Sequence[Activation]) -> Tensor:
        """The vectors of these states."""
        return self._room[torch.tensor([state.place for state in states], dtype=torch.long, device=self._room.device)]

    def append(self, vectors: Tensor) -> range:
        """Keep these vectors, and give their places."""
        places = range(self._length, self._length + len(vectors))
        if places.stop > len(self._room):
            larger = self._room.new_empty(min(2 * places.start, self.most), self._room.shape[1])
            larger[: places.start] = self.vectors
            self._room = larger
        self._room[places.start : places.stop] = vectors
        self._length = places.stop
        return places


def last_finite(path: Sequence[Activation]) -> Activation:
    """The last state or, if that has overflowed, the one before."""
    return path[-1] if math.isfinite(path[-1].norm) or len(path) == 1 else path[-2]


def support_repeat_step(trace: Trace[Activation]) -> int | None:
    """The paper's stopping step: the first whose latents are those of the step before."""
    states = trace.path if trace.closing is None else [*trace.path, trace.closing]
    for state in states:
        if state.repeats:
            return state.step
    if trace.period == 1:  # The input came back at once, and the next step would have had the same latents.
        return EARLIEST_REPEAT
    return None
