"""Waiting for resources. Left to itself, Ray would wait for ever, in silence, for a worker that no node can hold."""

from fpray.cluster.events import Waiting
from fpray.core.errors import RunError

START_UP_SECONDS = 15
"""Where a node is large enough, a worker may only be starting, so nothing is said for this long."""
REMINDER_SECONDS = 60


class ResourceWait:
    """Times a wait for resources, says what the run is waiting for, and gives up in the end."""

    def __init__(self, now: float) -> None:
        self.since = now
        self.last_said: float | None = None

    def reset(self, now: float) -> None:
        """The run lacks nothing at this moment."""
        self.since = now
        self.last_said = None

    def lacking(self, wanted: str, limit_seconds: float, fits_a_node: bool, now: float) -> Waiting | None:
        """The run still lacks what is `wanted`. Returns what to tell the user, if it is time for that."""
        waited = now - self.since
        if waited > limit_seconds:
            raise RunError(
                f"For {limit_seconds:g} s the cluster has not had {wanted}. Ask for less, or raise resources.wait."
            )
        if fits_a_node and waited <= START_UP_SECONDS:
            return None
        if self.last_said is not None and now - self.last_said <= REMINDER_SECONDS:
            return None
        self.last_said = now
        return Waiting(f"Waiting for {wanted}, for at most {limit_seconds - waited:.0f} s more.")
