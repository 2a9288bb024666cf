"""The files of a run, by their names within it, on this machine's disk."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fpray.core.errors import JobError, RunError

LOCK, UNFINISHED = ".lock", ".unfinished"


class Folder(ABC):
    system: Any = None
    """pyarrow's file system, or None for the local one."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.title = str(location)

    def __str__(self) -> str:
        return self.title

    @abstractmethod
    def path(self, name: str) -> str:
        """Within `system`."""

    @abstractmethod
    def sizes(self, within: str = "") -> dict[str, int]:
        """What a folder holds, other than hidden files. Empty if it doesn't exist."""

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """All or nothing."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def locked(self) -> AbstractContextManager[None]:
        """Make the folder, and be its only writer."""

    @abstractmethod
    def in_use(self) -> bool:
        """Is a driver at work on it?"""

    def taken(self) -> JobError:
        return JobError(f"--out: another fpray is writing to {self}. Wait for it, or end it.")


class LocalFolder(Folder):
    def __init__(self, location: str | os.PathLike[str]) -> None:
        super().__init__(location)
        self.root = Path(location).expanduser().absolute()

    def path(self, name: str) -> str:
        return str(self.root / name)

    def sizes(self, within: str = "") -> dict[str, int]:
        folder = self.root / within
        if not folder.is_dir():
            return {}
        entries = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
        return {entry.relative_to(self.root).as_posix(): entry.stat().st_size for entry in entries}

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes) -> None:
        path, unfinished = self.root / name, self.root / UNFINISHED
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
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
        """The system lifts the lock when its holder dies."""
        if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "runtime_resources" in self.root.resolve().parts:
            raise JobError(f"--out: Ray would delete {self} with the job's working folder. Give a URI or a whole path.")
        lock = FileLock(self.root / LOCK, timeout=1)  # `in_use` holds it for a moment.
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise self.taken() from None
        except OSError as error:
            raise JobError(f"--out: {self} can't be made a folder to write in: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    def in_use(self) -> bool:
        try:
            with FileLock(self.root / LOCK, blocking=False):
                return False
        except OSError as error:  # On a disk that can't be written, nobody is writing.
            return isinstance(error, Timeout)
