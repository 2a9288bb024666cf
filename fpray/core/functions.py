"""Where a job's `file.py:function` is. Nothing here runs it, or imports torch."""

import re
from pathlib import Path

from fpray.core.errors import JobError


def split_function(source: str) -> tuple[str, str] | None:
    """Splits `nets.py:build` into its file and its function. A source of any other form gives None."""
    match = re.fullmatch(r"(?P<file>.+\.py):(?P<function>\w+)", source)
    if match is None:
        return None
    return match["file"], match["function"]


def locate_function(source: str, folder: Path, key: str) -> tuple[Path, str]:
    """Gives the file's path, which starts at `folder`, and the function's name. A refusal names the job's `key`."""
    parts = split_function(source)
    if parts is None:
        raise JobError(f"{key}: give `file.py:function`, not `{source}`.")
    file, function = parts
    path = folder / Path(file).expanduser()
    if not path.is_file():
        raise JobError(f"{key}: there is nothing at {path}. Paths start at the job file's folder.")
    return path, function
