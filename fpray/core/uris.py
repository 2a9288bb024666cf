"""Object storage, through pyarrow's file systems. Credentials come from the environment, as for any client."""

import logging
import re
import time
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from fpray.core.errors import JobError, RunError

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem

VALID_URI = re.compile(r"(s3|gs)://[^/@:?]+(/.*)?")
PATIENCE_SECONDS = 600.0
"""How long a run waits for a store that has stopped answering."""
GOOGLES_PATIENCE_SECONDS = 15
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 15
LONGEST_SILENT_PAUSE_SECONDS = 4
"""A failure that passes quickly is not worth a warning."""

T = TypeVar("T")


def is_uri(location: object) -> bool:
    """Whether a location is in object storage, and not a path. A URI of any other kind is refused."""
    text = str(location)
    if "://" not in text:
        return False
    if not VALID_URI.fullmatch(text):
        # Not echoed: it may hold a password, which would also end up in the run's settings.
        raise JobError("A URI must be s3://BUCKET/PATH or gs://BUCKET/PATH, with credentials in the environment.")
    return True


def resolve(uri: str) -> tuple["FileSystem", str]:
    """A URI's file system, and its path within that, which starts with the bucket."""
    scheme, path = uri.rstrip("/").split("://", 1)
    bucket = path.split("/")[0]
    return _file_system(f"{scheme}://{bucket}"), path


@cache
def _file_system(bucket_uri: str) -> "FileSystem":
    from pyarrow.fs import FileSystem

    # Left to itself, Google's client tries again for 15 minutes, also where it has no credentials.
    options = f"?retry_limit_seconds={GOOGLES_PATIENCE_SECONDS}" if bucket_uri.startswith("gs://") else ""
    system, _ = patiently(lambda: FileSystem.from_uri(bucket_uri + options), bucket_uri, seconds=0)
    return system


def listing(uri: str, recursive: bool) -> list["FileInfo"]:
    """Everything under a prefix. The list is empty if there is no such prefix."""
    from pyarrow.fs import FileSelector

    system, path = resolve(uri)
    return system.get_file_info(FileSelector(path, allow_not_found=True, recursive=recursive))


def patiently(action: Callable[[], T], uri: str, seconds: float) -> T:
    """Try an action for this long, and at least once, as stores do fail for a while. `uri` is for the messages."""
    deadline = time.monotonic() + seconds
    pause = FIRST_PAUSE_SECONDS
    while True:
        try:
            return action()
        except OSError as error:
            if time.monotonic() + pause > deadline:
                raise RunError(f"{uri} can't be reached or used: {error}") from error
            if pause > LONGEST_SILENT_PAUSE_SECONDS:
                logging.getLogger("fpray").warning("%s is failing, and will be tried again: %s", uri, error)
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
