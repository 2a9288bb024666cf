"""A run in object storage, which has no lock that ends with its holder: the driver keeps renewing a lease."""

import json
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from fpray.core import uris
from fpray.core.errors import RunError
from fpray.store.folder import Folder, LocalFolder

LEASE = ".lease"
LEASE_SECONDS = 30.0
T = TypeVar("T")


def open_folder(location: str | os.PathLike[str]) -> Folder:
    return RemoteFolder(str(location).rstrip("/")) if uris.is_uri(location) else LocalFolder(location)


class RemoteFolder(Folder):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.system, self.root = uris.resolve(location)
        self.owner: str | None = None
        self.patience = 0.0

    def _try(self, action: Callable[[], T]) -> T:
        return uris.patiently(action, self.title, self.patience)

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def sizes(self, within: str = "") -> dict[str, int]:
        found = self._try(lambda: uris.listing(f"{self}/{within}", recursive=False))
        return {info.path[len(self.root) + 1 :]: info.size or 0 for info in found if info.base_name[0] != "."}

    def read(self, name: str) -> bytes | None:
        def get() -> bytes | None:
            # pyarrow asks for the size and then for that many bytes, which tears an object that is replaced in between.
            with suppress(FileNotFoundError):
                while True:
                    with self.system.open_input_file(self.path(name)) as stream:
                        size, content = stream.size(), stream.read()
                    if self.system.get_file_info(self.path(name)).size == size == len(content):
                        return content
            return None

        return self._try(get)

    def write(self, name: str, content: bytes) -> None:
        self._change(lambda: self._put(name, content))

    def delete(self, name: str) -> None:
        def remove() -> None:
            with suppress(FileNotFoundError):
                self.system.delete_file(self.path(name))

        self._change(remove)

    def _put(self, name: str, content: bytes) -> None:
        def put() -> None:
            with self.system.open_output_stream(self.path(name), compression=None) as stream:
                stream.write(content)

        # Out of Ctrl-C's reach: a stream that is left by an exception publishes what it has, even nothing.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(put).result()

    def _change(self, action: Callable[[], None]) -> None:
        def if_ours() -> None:
            # At every attempt: during an outage or a long sleep, another driver may have taken over.
            if self.owner and self._lease().get("owner") != self.owner:
                raise RunError(f"Another fpray has taken over {self}, so this one stops.")
            action()

        self._try(if_ours)

    def _lease(self) -> dict[str, Any]:
        return json.loads(self.read(LEASE) or "{}")

    def _renew(self, owner: str) -> None:
        self.write(LEASE, json.dumps({"owner": owner, "time": time.time()}).encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        # A lease has run out when it is seen not to change, so no two clocks have to agree.
        seen, deadline = self._lease(), time.monotonic() + LEASE_SECONDS
        while seen and time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / 30)
            if (now := self._lease()) and now != seen:
                raise self.taken()
            seen = now
        # There is no write-if-absent. Of two drivers that start together, the later write stands.
        self._renew(owner := uuid.uuid4().hex)
        time.sleep(LEASE_SECONDS / 15)
        if self._lease().get("owner") != owner:
            raise self.taken()

        self.owner, self.patience, over = owner, uris.PATIENCE_SECONDS, threading.Event()
        keeper = threading.Thread(target=self._keep, args=(owner, over), daemon=True)
        keeper.start()
        try:
            yield
        finally:
            over.set()
            self.patience = 0
            keeper.join(LEASE_SECONDS)
            with suppress(RunError):
                self.delete(LEASE)
            self.owner = None

    def _keep(self, owner: str, over: threading.Event) -> None:
        while not over.wait(LEASE_SECONDS / 6):
            with suppress(RunError):  # The driver meets the same fault at its next write.
                self._renew(owner)

    def in_use(self) -> bool:
        return time.time() - self._lease().get("time", 0) < LEASE_SECONDS
