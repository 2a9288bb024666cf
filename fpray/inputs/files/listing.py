"""Which files a job's `data.source` means."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from fpray.core import uris
from fpray.core.errors import JobError
from fpray.inputs.files.file import File
from fpray.inputs.settings import Data, locate_data

Files = dict[PurePath, File]
"""In order, by their paths below the folder that they share."""
SPLIT_WORDS = {"train": {"train"}, "test": {"test", "t10k"}, "validation": {"val", "valid", "validation"}}
HIDDEN = (".", "__MACOSX")


def find_files(source: str, folder: Path) -> Files:
    """All files of a file, a folder or a glob, other than hidden ones."""
    found = dict(_remote(source) if uris.is_uri(source) else _local(source, folder))
    # A run's own Parquet is no input.
    runs = {path.parent for path in found if path.name == "run.json"}
    return {path: found[path] for path in sorted(found) if not runs or runs.isdisjoint(path.parents[1:])}


def _local(source: str, folder: Path) -> Iterator[tuple[PurePath, File]]:
    def refuse(error: OSError) -> None:
        raise JobError(f"data.source: {error.filename} can't be listed: {error.strerror}.")

    paths = locate_data(source, folder)
    root = paths[0] if len(paths) == 1 and paths[0].is_dir() else os.path.commonpath([path.parent for path in paths])
    for path in paths:
        if not path.is_dir():
            yield path.relative_to(root), File.at(path)
            continue
        for parent, folders, names in os.walk(path, onerror=refuse, followlinks=True):
            folders[:] = [name for name in folders if not name.startswith(HIDDEN)]
            files = (Path(parent, name) for name in names if not name.startswith(HIDDEN))
            yield from ((file.relative_to(root), File.at(file)) for file in files)


def _remote(source: str) -> list[tuple[PurePath, File]]:
    root, pattern = re.fullmatch(r"(.*?)(?:/([^/]*[*?[].*))?", source.rstrip("/")).groups()  # type: ignore[union-attr]
    if not pattern and (file := uris.patiently(lambda: File.at(root), source, 0)).stamp:
        return [(PurePath(root.rpartition("/")[2]), file)]
    found, prefix = [], len(uris.resolve(root)[1]) + 1
    for info in uris.patiently(lambda: uris.listing(root, recursive=True), source, 0):
        name = info.path[prefix:]
        hidden = any(part.startswith(HIDDEN) for part in name.split("/"))
        if info.is_file and not hidden and fnmatchcase(name, pattern or "*"):
            found.append((PurePath(name), File.listed(f"{root}/{name}", info)))
    if not found:
        raise JobError(f"data.source: there is nothing at {source}.")
    return found


def of_split(files: Files, data: Data, split: str) -> list[File]:
    """The files of one split, where their names show that there are several, or the job asks for one."""
    words = {file: set(re.split(r"[\W_]+", str(path).lower())) for path, file in files.items()}
    splits = {name: own for name, marks in SPLIT_WORDS.items() if (own := [f for f in words if words[f] & marks])}
    if len(splits) < 2 and not data.split:
        return list(files.values())
    if split not in splits:
        raise JobError(
            f"data.split: no file of {data.source} is named for `{split}`. "
            + (f"Choose from: {', '.join(splits)}." if splits else "Leave this key out.")
        )
    return splits[split]
