"""Definitions 2.2 and 2.3: apply an explainer to its own output, and name how that ends."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

from fpray.core.work import Failure

State = TypeVar("State")


class Outcome(StrEnum):
    """How a recursion ended."""

    FIXED_POINT = "fixed_point"
    UNCHANGED = "unchanged"
    EMPTY = "empty"
    CYCLE = "cycle"
    DIVERGED = "diverged"
    STEP_LIMIT = "step_limit"
    ERROR = "error"
    LEFT_OUT = "left_out"


class System(ABC, Generic[State]):
    """What a family tells the loop about its states. A row is an input's position in the batch."""

    @abstractmethod
    def step(self, rows: Sequence[int], states: Sequence[State]) -> Sequence[State | Failure]:
        """Explain, then support: the next state of each of these rows."""

    def returned(self, path: Sequence[State], earlier: int) -> bool:
        """Is the path's last state the state at `earlier` again?"""
        return path[-1] == path[earlier]

    def period(self, path: Sequence[State]) -> int | None:
        """How many steps ago the path was last where it is now. None if it has not been there."""
        last = len(path) - 1
        for period in range(1, last + 1):
            if self.returned(path, last - period):
                return period
        return None

    def empty(self, state: State) -> bool:
        """Is nothing left of the explanation?"""
        return False

    def diverged(self, path: Sequence[State]) -> bool:
        """Has the path's last state left for good?"""
        return False

    def follow(self, path: Sequence[State]) -> bool:
        """Is there more to see on this path, though it has diverged?"""
        return False


@dataclass
class Trace(Generic[State]):
    """The states that one input went through, and how that ended."""

    path: list[State]
    """The input, then every new state. A state that comes back is not listed again."""
    outcome: Outcome = Outcome.STEP_LIMIT
    period: int | None = None
    diverged_step: int | None = None
    error: str | None = None
    closing: State | None = None
    """The state that was found to be an earlier one."""

    @property
    def n_steps(self) -> int:
        return len(self.path) - 1


def recurse(system: System[State], starts: Sequence[State], max_steps: int) -> list[Trace[State]]:
    """One trace for each start, from at most `max_steps` applications of the explainer."""
    traces = [Trace([start]) for start in starts]
    running = list(range(len(traces)))
    for _ in range(max_steps):
        if not running:
            break
        states = system.step(running, [traces[row].path[-1] for row in running])
        still_running = []
        for row, state in zip(running, states, strict=True):
            goes_on = _extend(system, traces[row], state)
            if goes_on:
                still_running.append(row)
        running = still_running
    return traces


def _extend(system: System[State], trace: Trace[State], state: State | Failure) -> bool:
    """Add a state to a trace, and say whether the trace goes on."""
    path = trace.path
    if isinstance(state, Failure):
        trace.outcome = Outcome.ERROR
        trace.error = f"step {len(path)}: {state.cause}"
        return False

    path.append(state)
    if trace.diverged_step is None and system.diverged(path):
        trace.outcome = Outcome.DIVERGED
        trace.diverged_step = trace.n_steps
    if trace.diverged_step is not None:
        return system.follow(path)

    trace.period = system.period(path)
    if trace.period is None:
        return True

    trace.closing = path.pop()
    if trace.period > 1:
        trace.outcome = Outcome.CYCLE
    elif system.empty(path[-1]):
        trace.outcome = Outcome.EMPTY
    elif trace.n_steps == 0:
        trace.outcome = Outcome.UNCHANGED
    else:
        trace.outcome = Outcome.FIXED_POINT
    return False
