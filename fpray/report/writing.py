"""Writing a page or a figure in one step: whatever happens, the file is the old one or the new one, and whole."""

import glob
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from fpray.core import interrupts
from fpray.core.errors import JobError

UNFINISHED = "unfinished"
USUAL_MODE = 0o666
"""Of a new file, before the umask."""


def write_named(path: Path, content: bytes) -> Path:
    """Write a file that the user has named. A link is followed, and a device such as /dev/stdout is written to."""
    if path.is_char_device() or path.is_fifo():
        try:
            path.write_bytes(content)
        except OSError as error:
            raise _unwritable(path, error) from error
    else:
        replace_file(Path(os.path.realpath(path)), content)
    return path


def replace_file(path: Path, content: bytes) -> Path:
    """Make or replace a file, with any folders that lead to it.

    A link is replaced and not followed, since one in a run from somebody else may lead anywhere.
    """
    prefix = f".{path.name}.{UNFINISHED}-"
    unfinished = path.parent / f"{prefix}{uuid.uuid4().hex:.8}"
    with interrupts.deferred():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            for left_by_a_kill in path.parent.glob(f"{glob.escape(prefix)}*"):
                left_by_a_kill.unlink(missing_ok=True)
            _write_new(unfinished, content)
            if path.is_file() and not path.is_symlink():
                unfinished.chmod(path.stat().st_mode)
            unfinished.replace(path)
        except OSError as error:
            raise _unwritable(path, error) from error
        finally:
            with suppress(OSError):
                unfinished.unlink()
    return path


def _write_new(path: Path, content: bytes) -> None:
    try:
        _write_before_naming(path, content)
    except (OSError, AttributeError):  # Only Linux can do that, and not on every file system.
        with path.open("xb") as stream:
            _write_through(stream, content)


def _write_before_naming(path: Path, content: bytes) -> None:
    """The file is in no folder until it is whole, so that even a kill leaves nothing of it."""
    descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, USUAL_MODE)
    with os.fdopen(descriptor, "wb") as stream:
        _write_through(stream, content)
        # Python follows a link only if it is given a `src_dir_fd`, which an absolute path makes no other use of.
        os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)


def _write_through(stream: BinaryIO, content: bytes) -> None:
    stream.write(content)
    stream.flush()
    os.fsync(stream.fileno())


def _unwritable(path: Path, error: OSError) -> JobError:
    return JobError(f"{path} can't be written: {error.strerror}.")
