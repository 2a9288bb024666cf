"""The files of a run, by their names within it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fpray.errors import JobError, RunError

LOCK, UNFINISHED = ".lock", ".unfinished"


class Folder:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        if "://" in str(location):
            raise JobError(f"{location} is a URI. Give a path on this machine.")
        self.title, self.root = str(location), Path(location).expanduser().absolute()

    def __str__(self) -> str:
        return self.title

    def path(self, name: str) -> str:
        return str(self.root / name)

    def sizes(self, within: str = "") -> dict[str, int]:
        """What a folder holds, other than hidden files. Empty if it doesn't exist."""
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
        """All or nothing, even if the power fails."""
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
        """Make the folder and be its only writer. The system lifts the lock when its holder dies."""
        lock = FileLock(self.root / LOCK, blocking=False)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise JobError(f"--out: another fpray is writing to {self}. Wait for it, or end it.") from None
        except OSError as error:
            raise JobError(f"--out: {self} can't be made a folder to write in: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()
