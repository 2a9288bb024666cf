"""The files of a run, by their names within it: what any folder offers, and a folder on this machine's disk."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from filelock import FileLock, Timeout

from fpray.core.errors import JobError, RunError

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

REPORT = "report.html"
"""A run's own report. It is deleted when the results that it shows change."""
LOCK_FILE = ".lock"
LOCK_WAIT_SECONDS = 1
"""A driver waits this long for the lock, as `in_use` holds it for a moment."""
UNFINISHED_FILE = ".unfinished"
"""Each file is written under this name, and gets its own once it is whole."""


class Listed(NamedTuple):
    """What a listing says of a file."""

    size: int
    modified: int
    """In nanoseconds, by the folder's own clock."""


class Folder(ABC):
    """Where a run or a trained model is kept. Files are named by their paths within it, with forward slashes."""

    system: "FileSystem | None" = None
    """pyarrow's file system, or None for the local one."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.title = str(location)

    def __str__(self) -> str:
        return self.title

    @abstractmethod
    def path(self, name: str) -> str:
        """The whole path of a file, within `system`."""

    @abstractmethod
    def entries(self, within: str = "") -> dict[str, Listed]:
        """Those of this folder or a subfolder, but for hidden ones. Empty if it doesn't exist."""

    def sizes(self, within: str = "") -> dict[str, int]:
        """The bytes of each of those."""
        return {name: entry.size for name, entry in self.entries(within).items()}

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """A file's content, or None if there is no such file."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Make or replace a file in one step, so that nobody ever sees a part of it."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Delete a file, if it is there."""

    @abstractmethod
    def locked(self) -> AbstractContextManager[None]:
        """Make the folder, and be its only writer for the length of the block."""

    @abstractmethod
    def in_use(self) -> bool:
        """Whether a driver is at work on it."""

    def _taken_error(self) -> JobError:
        return JobError(f"--out: another fpray is writing to {self}. Wait for it, or end it.")


class LocalFolder(Folder):
    """A folder on this machine's disk. The system lifts its lock when the holder dies."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        super().__init__(location)
        self.root = Path(location).expanduser().absolute()

    def path(self, name: str) -> str:
        return str(self.root / name)

    def entries(self, within: str = "") -> dict[str, Listed]:
        folder = self.root / within
        if not folder.is_dir():
            return {}
        visible = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
        stats = {entry.relative_to(self.root).as_posix(): entry.stat() for entry in visible}
        return {name: Listed(stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes) -> None:
        path = self.root / name
        unfinished = self.root / UNFINISHED_FILE
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished.unlink(missing_ok=True)  # It may be a link to some other file.
            with unfinished.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            unfinished.replace(path)
        except OSError as error:
            raise RunError(f"{path} can't be written: {error.strerror}. Mend that, and run again.") from error

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self._is_in_a_ray_jobs_upload():
            raise JobError(f"--out: Ray would delete {self} with the job's working folder. Give a URI or a whole path.")
        lock = FileLock(self.root / LOCK_FILE, timeout=LOCK_WAIT_SECONDS)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise self._taken_error() from None
        except OSError as error:
            raise JobError(f"--out: {self} can't be made a folder to write in: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    def in_use(self) -> bool:
        try:
            with FileLock(self.root / LOCK_FILE, blocking=False):
                return False
        except Timeout:
            return True
        except OSError:
            return False  # On a disk that can't be written, nobody is writing.

    def _is_in_a_ray_jobs_upload(self) -> bool:
        """`ray job submit` runs its command in a temporary copy of the working folder."""
        is_ray_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
        return is_ray_job and "runtime_resources" in self.root.resolve().parts
