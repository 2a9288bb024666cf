"""Reading a shard's rows. Data in object storage is read by its worker, and all else beside the driver."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from fpray.cluster.pickling import Pickled, unpickle
from fpray.core.errors import JobError, RunError
from fpray.core.work import InputRow, Reader

STORE_LOCATION = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION")
"""The variables that say where the store is. They are all that a worker is told."""
STORE_ACCESS = ("AWS_", "GOOGLE_", "HOME")
"""How the names of all that a store's client reads begin. These lead to secrets, and stay on the driver's machine."""


class Unread(NamedTuple):
    """Stands in for the rows that a worker is to read."""

    ids: range
    location: Mapping[str, str]
    """Where the driver takes the store to be."""


class CannotRead(Exception):
    """A worker could not read from the store. That is no input's fault, and the driver's machine may be able to."""


def store_location() -> dict[str, str]:
    """Where this process takes the store to be."""
    return {name: os.environ[name] for name in STORE_LOCATION if name in os.environ}


class StoreAccess:
    """This process's way into the store. It is no dictionary, so that no log or traceback can print it."""

    def __init__(self) -> None:
        self._variables = {name: value for name, value in os.environ.items() if name.startswith(STORE_ACCESS)}

    def adopt(self) -> None:
        """Let the process that has been given this use it, in the place of its own."""
        for name in list(os.environ):
            if name.startswith(STORE_ACCESS) and name not in self._variables:
                del os.environ[name]
        os.environ.update(self._variables)


class OpenSource:
    """Has one source open at a time, and keeps its place in it."""

    def __init__(self) -> None:
        self.source: Reader
        self.key: str | None = None
        """The key of the work whose source is open."""

    def read(self, key: str, source: Pickled, ids: range) -> list[InputRow]:
        """The rows of one shard. An `OSError` is the store's, and may pass."""
        is_open = key == self.key
        self.key = None  # After a failure, the source is opened anew.
        if not is_open:
            self.source = unpickle(source)
        try:
            rows = self.source.read(ids)
        except JobError as error:
            # A source blames the job for a file that it can't read.
            if isinstance(error.__cause__, OSError):
                raise error.__cause__ from None
            raise error from None
        self.key = key
        return rows

    def read_on_worker(self, key: str, source: Pickled, unread: Unread) -> list[InputRow]:
        """The same with this node's own credentials, and without waiting for a store that fails."""
        for name, value in unread.location.items():
            os.environ.setdefault(name, value)
        try:
            return self.read(key, source, unread.ids)
        except (OSError, JobError, RunError) as error:
            raise CannotRead(str(error)) from None
