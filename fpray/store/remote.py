"""A run in object storage. That has no lock that ends with its holder, so the driver keeps renewing a lease."""

import json
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from fpray.core import uris
from fpray.core.errors import RunError
from fpray.store.folder import Folder, Listed, LocalFolder

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

LEASE_FILE = ".lease"
LEASE_SECONDS = 30.0
"""A lease that has not been renewed for this long has run out. The other times are shares of it."""
RENEWAL_SHARE = 1 / 6
"""How often the holder renews its lease."""
POLL_SHARE = 1 / 30
"""How often a driver looks at another's lease, while it waits for that to run out."""
SETTLING_SHARE = 1 / 15
"""How long the store is given to show a rival's claim."""

T = TypeVar("T")


def open_folder(location: str | os.PathLike[str]) -> Folder:
    """The folder at a URI or a local path. It need not exist yet."""
    if uris.is_uri(location):
        return RemoteFolder(str(location).rstrip("/"))
    return LocalFolder(location)


class Lease(NamedTuple):
    """A driver's claim on a folder. The fields are the keys of the lease file."""

    owner: str | None
    time: float
    """When it was last renewed, by its owner's clock."""


class RemoteFolder(Folder):
    """A prefix in a bucket."""

    system: "FileSystem"

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.system, self.root = uris.resolve(location)
        self.owner: str | None = None
        """This driver's name in the lease, while it holds that."""
        self.patience_seconds = 0.0
        """How long to wait for a failing store. Only a driver at work waits at all."""

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def entries(self, within: str = "") -> dict[str, Listed]:
        entries = self._patiently(lambda: uris.listing(f"{self}/{within}", recursive=False))
        visible = [entry for entry in entries if not entry.base_name.startswith(".")]
        return {
            entry.path.removeprefix(f"{self.root}/"): Listed(entry.size or 0, entry.mtime_ns or 0) for entry in visible
        }

    def read(self, name: str) -> bytes | None:
        return self._patiently(lambda: self._get(name))

    def write(self, name: str, content: bytes) -> None:
        self._change(lambda: self._put(name, content))

    def delete(self, name: str) -> None:
        self._change(lambda: self._remove(name))

    @contextmanager
    def locked(self) -> Iterator[None]:
        self._wait_for_lease_to_run_out()
        self.owner = self._claim_lease()
        self.patience_seconds = uris.PATIENCE_SECONDS
        finished = threading.Event()
        renewer = threading.Thread(target=self._keep_renewing, args=(self.owner, finished), daemon=True)
        renewer.start()
        try:
            yield
        finally:
            finished.set()
            self.patience_seconds = 0
            renewer.join(LEASE_SECONDS)
            with suppress(RunError):
                self.delete(LEASE_FILE)
            self.owner = None

    def in_use(self) -> bool:
        lease = self._read_lease()
        return lease is not None and time.time() - lease.time < LEASE_SECONDS

    def _patiently(self, action: Callable[[], T]) -> T:
        return uris.patiently(action, self.title, self.patience_seconds)

    def _change(self, action: Callable[[], None]) -> None:
        def if_still_ours() -> None:
            # At every attempt: during an outage or a long sleep, another driver may have taken over.
            if self.owner and not self._is_leased_to(self.owner):
                raise RunError(f"Another fpray has taken over {self}, so this one stops.")
            action()

        self._patiently(if_still_ours)

    def _get(self, name: str) -> bytes | None:
        path = self.path(name)
        try:
            # pyarrow asks for the size and then for that many bytes, which tears an object that is replaced in between.
            while True:
                with self.system.open_input_file(path) as stream:
                    size_before = stream.size()
                    content = stream.read()
                size_after = self.system.get_file_info(path).size
                if size_before == len(content) == size_after:
                    return content
        except FileNotFoundError:
            return None

    def _put(self, name: str, content: bytes) -> None:
        def upload() -> None:
            with self.system.open_output_stream(self.path(name), compression=None) as stream:
                stream.write(content)

        # Out of Ctrl-C's reach: a stream that is left by an exception publishes what it has, even nothing.
        with ThreadPoolExecutor(max_workers=1) as thread:
            thread.submit(upload).result()

    def _remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.system.delete_file(self.path(name))

    def _read_lease(self) -> Lease | None:
        fields = json.loads(self.read(LEASE_FILE) or "{}")
        if not fields:
            return None
        return Lease(fields.get("owner"), fields.get("time", 0))

    def _write_lease(self, owner: str) -> None:
        lease = Lease(owner, time.time())
        self.write(LEASE_FILE, json.dumps(lease._asdict()).encode())

    def _is_leased_to(self, owner: str) -> bool:
        lease = self._read_lease()
        return lease is not None and lease.owner == owner

    def _wait_for_lease_to_run_out(self) -> None:
        """A lease has run out when it is seen not to change, so no two clocks have to agree."""
        first_seen = self._read_lease()
        if first_seen is None:
            return
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(POLL_SHARE * LEASE_SECONDS)
            lease = self._read_lease()
            if lease is None:
                return
            if lease != first_seen:
                raise self._taken_error()

    def _claim_lease(self) -> str:
        """There is no write-if-absent. Of two drivers that start together, the later write stands."""
        owner = uuid.uuid4().hex
        self._write_lease(owner)
        time.sleep(SETTLING_SHARE * LEASE_SECONDS)
        if not self._is_leased_to(owner):
            raise self._taken_error()
        return owner

    def _keep_renewing(self, owner: str, finished: threading.Event) -> None:
        while not finished.wait(RENEWAL_SHARE * LEASE_SECONDS):
            with suppress(RunError):  # The driver meets the same fault at its next write.
                self._write_lease(owner)
