"""What a Ray that fpray starts has on this machine: its temporary folder, and its processes."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from fpray.core.errors import RunError

LONGEST_TEMPORARY_PATH = 30
"""In bytes. A socket's whole path can have 103, and Ray adds up to 70 to its temporary folder's."""
SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
VITAL_PROCESSES = ("raylet", "gcs_server")
"""A Ray does nothing more once one of these has ended."""
KILL_WAIT_SECONDS = 2


@contextmanager
def short_path_to(folder: Path) -> Iterator[Path]:
    """A path to this folder that leaves room for Ray's sockets: its own, or a link that lasts as long as the block.

    Ray's logs and spilled objects still go into the folder, which a batch system may have chosen for its size.
    """
    if len(os.fsencode(folder)) <= LONGEST_TEMPORARY_PATH:
        yield folder
        return
    writable = [short for short in SHORT_FOLDERS if os.access(short, os.W_OK | os.X_OK)]
    if not writable:
        raise RunError(
            f"{folder} is too long a path for Ray's sockets. "
            f"Set RAY_TMPDIR to a folder whose path has at most {LONGEST_TEMPORARY_PATH} characters."
        )
    with tempfile.TemporaryDirectory(prefix="fpray-", dir=writable[0]) as private:
        link = Path(private, "t")
        link.symlink_to(folder)
        yield link


class RayProcesses:
    """The processes of a Ray that this process starts. Ray's own shutdown leaves some behind if it has had a fault."""

    def __init__(self, package: Path) -> None:
        self.package = package
        """Ray's folder, which each of its command lines names."""
        self.known: set[psutil.Process] = set()
        self.vital: dict[str, psutil.Process] = {}

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Take note of the processes that Ray starts within the block, even if that fails."""
        before = set(psutil.Process().children())
        try:
            yield
        finally:
            for child in set(psutil.Process().children()) - before:
                with suppress(psutil.Error):
                    if str(self.package) in " ".join(child.cmdline()):
                        self.known.add(child)
                    if child.name() in VITAL_PROCESSES:
                        self.vital[child.name()] = child
            self.note_descendants()

    def note_descendants(self) -> None:
        """They can't be traced any more once their parent has ended."""
        for process in list(self.known):
            with suppress(psutil.Error):
                self.known.update(process.children(recursive=True))

    def dead(self) -> list[str]:
        """The names of the vital processes that have ended."""
        return [name for name, process in self.vital.items() if not _is_alive(process)]

    def kill(self) -> None:
        """End those that are still there."""
        alive = [process for process in self.known if _is_alive(process)]
        for process in alive:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(alive, KILL_WAIT_SECONDS)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
