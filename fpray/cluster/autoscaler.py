"""Why no node comes, in the autoscaler's own words."""

import re
from pathlib import Path

from fpray.cluster import ray_internals

FAILURE = re.compile(r"Failed to launch \d+ nodes of type \S+: .*|RAY_INSTALL_FAILED\b.*")
"""In the autoscaler's log, which alone has what the cloud or a set-up command said."""
LONGEST_REASON = 500


class AutoscalerWatch:
    """Follows what the autoscaler has to say from now on. Only the head has its log."""

    def __init__(self) -> None:
        self.log: Path = ray_internals.autoscalers_log()
        self.read_up_to = self.log.stat().st_size if self.log.is_file() else 0
        self.logged: str | None = None
        self.reported: str | None = None

    def reason(self) -> str | None:
        """What it has to say, in sentences, or None if it has nothing."""
        self._read_log()
        state = ray_internals.autoscalers_state()
        # A failure is reported only until the next attempt, so the last one is remembered.
        for failure in state.failed_instance_requests:
            self.reported = failure.reason

        # They are about the whole cluster, so any of them may be the one that concerns this run.
        sentences = []
        if failure := self.logged or self.reported:
            sentences.append(f"The autoscaler says: {failure[:LONGEST_REASON].rstrip(' .:')}.")
        elif state.pending_instance_requests or state.pending_instances:
            sentences.append("The autoscaler is starting a node.")
        if state.infeasible_resource_requests:
            sentences.append("The autoscaler has no type of node that is large enough and below its limit.")
        return " ".join(sentences) or None

    def _read_log(self) -> None:
        if not self.log.is_file():
            return
        with self.log.open("rb") as stream:
            stream.seek(self.read_up_to)
            news = stream.read().decode(errors="replace")
            self.read_up_to = stream.tell()
        for failure in FAILURE.findall(news):
            self.logged = failure
