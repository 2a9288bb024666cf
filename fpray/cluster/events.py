"""What the scheduler reports to its caller. This module imports no Ray."""

from typing import Any, NamedTuple

from fpray.core.work import InputRow, Record


class Done(NamedTuple):
    """A shard has been processed."""

    key: str
    """The key of its work."""
    ids: range
    result: Any
    """Whatever the work's program returned."""
    ran_on: Record
    """The worker's device, and the versions of its libraries."""


class Failed(NamedTuple):
    """One input crashed its worker, hung it or raised an exception, in every attempt."""

    key: str
    row: InputRow
    cause: str


class Progress(NamedTuple):
    """Work that can't be split, such as training, has done this share of its one shard."""

    key: str
    share: float


class Notice(NamedTuple):
    """Something that the user should know, such as that the cluster has no room for a worker yet."""

    message: str
