"""Object storage, through pyarrow's file systems. Credentials come from the environment, as for any client."""

import logging
import re
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from fpray.core.errors import JobError, RunError

PATIENCE_SECONDS = 600.0
"""How long a run waits for a store that has stopped answering."""
T = TypeVar("T")


def is_uri(location: object) -> bool:
    if "://" not in (text := str(location)):
        return False
    if not re.fullmatch(r"(s3|gs)://[^/@:?]+(/.*)?", text):
        # Not echoed: it may hold a password, which would also end up in the run's settings.
        raise JobError("A URI must be s3://BUCKET/PATH or gs://BUCKET/PATH, with credentials in the environment.")
    return True


def resolve(uri: str) -> tuple[Any, str]:
    """The file system, and the path within it."""
    scheme, path = uri.rstrip("/").split("://", 1)
    return _file_system(f"{scheme}://{path.split('/')[0]}"), path


@cache
def _file_system(bucket: str) -> Any:
    from pyarrow.fs import FileSystem

    return patiently(lambda: FileSystem.from_uri(bucket)[0], bucket, 0)


def listing(uri: str, recursive: bool) -> list[Any]:
    """pyarrow's `FileInfo` of everything under a prefix."""
    from pyarrow.fs import FileSelector

    system, path = resolve(uri)
    return system.get_file_info(FileSelector(path, allow_not_found=True, recursive=recursive))


def patiently(action: Callable[[], T], uri: str, seconds: float) -> T:
    """Try for so long, as stores do fail for a while."""
    deadline, pause = time.monotonic() + seconds, 0.5
    while True:
        try:
            return action()
        except OSError as error:
            if time.monotonic() + pause > deadline:
                raise RunError(f"{uri} can't be reached or used: {error}") from error
            if pause > 4:
                logging.getLogger("fpray").warning("%s is failing, and will be tried again: %s", uri, error)
            time.sleep(pause)
            pause = min(2 * pause, 15)
