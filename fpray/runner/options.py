"""How work is run, as against what it computes."""

from dataclasses import dataclass

from fpray.core.errors import JobError


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of the commands that start workers. None of them changes a result."""

    workers: int | None = None
    address: str | None = None
    overwrite: bool = False
    quiet: bool = False
    retry_errors: bool = False

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise JobError("--workers: give 1 or more.")
