"""What follows when a shard fails: try it again, split it, blame an input, or stop the run.

This module only decides. The scheduler carries the decisions out, so nothing here needs Ray.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from fpray.cluster.events import Failed
from fpray.core.errors import JobError, RunError
from fpray.core.work import InputRow, Work

MAX_ATTEMPTS = 3
"""How often a shard is tried before its one input is blamed, or before the run stops where no input can be."""
ATTEMPTS_BEFORE_SPLIT = 2
"""How often a shard of several inputs is tried whole."""
MAX_LOST_NODES = 8
"""The nodes that a shard may lose without harm. After that it may be what ends them, so a loss counts as a crash."""
MAX_SUSPECTS = 4
"""When this many inputs have failed, and none has succeeded, the fault is taken to be the job's."""

FIRST_TIMEOUT_SECONDS = 4 * 3600
"""For as long as no shard has finished, and so nothing is known of the time that one takes."""
MIN_TIMEOUT_SECONDS = 600
TIMEOUT_FACTOR = 20
"""A shard counts as hung once it has taken this many times as long as the slowest that finished."""


class Fault(Enum):
    """The ways in which an attempt at a shard can fail."""

    NODE_LOST = auto()
    """The worker's machine went away, as a spot machine may at any time."""
    OUT_OF_MEMORY = auto()
    """An allocation failed, or Ray ended the worker to save its node."""
    HUNG = auto()
    """The shard outlasted its timeout."""
    CRASHED = auto()
    """The worker's process ended."""
    RAISED = auto()
    """The program raised an exception."""
    SET_UP = auto()
    """The worker could not load the model, or lacks something else that every input needs."""
    SET_UP_OUT_OF_MEMORY = auto()
    """As `SET_UP`, for want of memory."""
    BAD_JOB = auto()
    """The worker found a mistake in the job, which the driver could not see."""


MEMORY_FAULTS = (Fault.OUT_OF_MEMORY, Fault.SET_UP_OUT_OF_MEMORY)
SET_UP_FAULTS = (Fault.SET_UP, Fault.SET_UP_OUT_OF_MEMORY)


class Incident(NamedTuple):
    """How one attempt failed."""

    fault: Fault
    cause: str
    """The words for the user. They decide nothing."""


@dataclass(frozen=True)
class Attempt:
    """One try at some inputs, and what has befallen them before. With no inputs, a worker only sets up."""

    ids: range
    failures: int = 0
    lost_nodes: int = 0


@dataclass(frozen=True)
class Retry:
    """Make these attempts, ahead of all other work. Together they hold the inputs of the one that failed."""

    attempts: list[Attempt]


@dataclass(frozen=True)
class Blame:
    """Report that this input has failed."""

    failed: Failed


@dataclass(frozen=True)
class Defer:
    """Report nothing yet. The policy keeps the input among its suspects."""


@dataclass(frozen=True)
class Stop:
    """End the run with this error."""

    error: JobError | RunError


Decision = Retry | Blame | Defer | Stop


class RetryPolicy:
    """Follows the successes and failures of one unit of work, and decides on each failure."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.slowest_seconds: float | None = None
        self.suspects: list[Failed] = []
        """The inputs that failed before any succeeded. The fault may be theirs, or it may be the job's."""

    @property
    def proven(self) -> bool:
        """Whether the work has succeeded on some input, in this run or an earlier one."""
        return self.work.proven or self.slowest_seconds is not None

    @property
    def timeout(self) -> float | None:
        """The seconds after which a shard counts as hung, or None if it never does."""
        if not self.work.splittable:
            return None
        if self.work.resources.timeout:
            return self.work.resources.timeout
        if self.slowest_seconds is None:
            return FIRST_TIMEOUT_SECONDS
        return max(MIN_TIMEOUT_SECONDS, TIMEOUT_FACTOR * self.slowest_seconds)

    def succeeded(self, seconds: float) -> list[Failed]:
        """Record that a shard of inputs has finished. That clears the job, so the suspects are returned for blame."""
        self.slowest_seconds = max(self.slowest_seconds or 0, seconds)
        blamed = self.suspects
        self.suspects = []
        return blamed

    def decide(self, attempt: Attempt, incident: Incident, rows: list[InputRow]) -> Decision:
        """What follows from a failed attempt, whose inputs were `rows`."""
        fault = incident.fault
        if fault is Fault.BAD_JOB:
            return Stop(JobError(incident.cause))
        # The inputs of pooled work differ in size, so there a smaller shard may fit even if the first did not.
        if fault in MEMORY_FAULTS and not self.proven and not self.work.program.pooled:
            return Stop(RunError("The machine ran out of memory. Run again with fewer --workers."))
        if fault is Fault.NODE_LOST and attempt.lost_nodes < MAX_LOST_NODES:
            # A spot node's end says nothing about the shard, so it has an allowance of its own.
            return Retry([replace(attempt, lost_nodes=attempt.lost_nodes + 1)])

        attempt = replace(attempt, failures=attempt.failures + 1)
        if fault in SET_UP_FAULTS or not attempt.ids or not self.work.splittable:
            return _retry_or_stop(attempt, incident)
        if len(attempt.ids) > 1:
            return _retry_or_split(attempt, fault)
        if attempt.failures < MAX_ATTEMPTS:
            return Retry([attempt])
        return self._blame(Failed(self.work.key, rows[0], incident.cause))

    def _blame(self, failed: Failed) -> Blame | Defer | Stop:
        if self.proven:
            return Blame(failed)
        self.suspects.append(failed)
        if len(self.suspects) < MAX_SUSPECTS:
            return Defer()
        return Stop(RunError(f"Each of the first {MAX_SUSPECTS} inputs failed: {failed.cause}"))


def _retry_or_stop(attempt: Attempt, incident: Incident) -> Retry | Stop:
    """For a failure that no input can be blamed for."""
    if attempt.failures < MAX_ATTEMPTS:
        return Retry([attempt])
    return Stop(RunError(f"The work failed {MAX_ATTEMPTS} times. {incident.cause}"))


def _retry_or_split(attempt: Attempt, fault: Fault) -> Retry:
    """For a shard of several inputs, any of which may be at fault."""
    ids = attempt.ids
    if fault is Fault.HUNG:
        # Every halving would wait out another timeout.
        pieces = [range(position, position + 1) for position in ids]
    elif attempt.failures < ATTEMPTS_BEFORE_SPLIT:
        return Retry([attempt])
    else:
        middle = len(ids) // 2
        pieces = [ids[:middle], ids[middle:]]
    return Retry([_attempt_at_piece(piece, attempt) for piece in pieces])


def _attempt_at_piece(ids: range, whole: Attempt) -> Attempt:
    """A piece has failed once already, as part of the whole. So a half that fails is split again at once."""
    if len(ids) == 1:
        # An input must not be blamed for nodes that it lost in the company of others.
        return Attempt(ids, failures=1)
    return Attempt(ids, failures=1, lost_nodes=whole.lost_nodes)
