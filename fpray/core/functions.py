"""Where a job's `file.py:function` is. Nothing here runs it, or imports torch."""

import re
from pathlib import Path

from fpray.core.errors import JobError


def split_function(source: str) -> tuple[str, str] | None:
    """`nets.py:build` as its file and its function."""
    found = re.fullmatch(r"(.+\.py):(\w+)", source)
    return (found[1], found[2]) if found else None


def locate_function(source: str, folder: Path, key: str) -> tuple[Path, str]:
    if not (function := split_function(source)):
        raise JobError(f"{key}: give `file.py:function`, not `{source}`.")
    if not (path := folder / Path(function[0]).expanduser()).is_file():
        raise JobError(f"{key}: there is nothing at {path}. Paths start at the job file's folder.")
    return path, function[1]
