"""Waiting for resources. Left to itself, Ray would wait for ever, in silence, for a worker that no node can hold."""

from collections.abc import Callable

from fpray.cluster.events import Notice
from fpray.core.errors import RunError

START_UP_SECONDS = 15
"""Where a node is large enough, a worker may only be starting, so nothing is said for this long."""
REMINDER_SECONDS = 60


class ResourceWait:
    """Times a wait for resources, says what the run is waiting for, and gives up in the end."""

    def __init__(self, now: float, reason: Callable[[], str | None]) -> None:
        """`reason` gives a sentence on why no node comes, if anything is known of that."""
        self.reason = reason
        self.since = now
        self.last_said: float | None = None
        self.reasons_given: set[str | None] = set()

    def reset(self, now: float) -> None:
        """The run lacks nothing at this moment."""
        self.since = now
        self.last_said = None

    def lacking(self, wanted: str, limit_seconds: float, fits_a_node: bool, now: float) -> Notice | None:
        """The run still lacks what is `wanted`. Returns what to tell the user, if it is time for that."""
        waited = now - self.since
        reason = self.reason()
        if waited > limit_seconds:
            advice = reason or "Ask for less, or raise resources.wait."
            raise RunError(f"For {limit_seconds:g} s the cluster has not had {wanted}. {advice}")
        if fits_a_node and waited <= START_UP_SECONDS:
            return None
        is_recent = self.last_said is not None and now - self.last_said <= REMINDER_SECONDS
        if is_recent and (reason is None or reason in self.reasons_given):
            return None
        self.last_said = now
        self.reasons_given.add(reason)
        return Notice(f"Waiting for {wanted}, for at most {limit_seconds - waited:.0f} s more. {reason or ''}".rstrip())
