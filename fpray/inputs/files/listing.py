"""Which files a job's `data.source` means."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from fpray.core import uris
from fpray.core.errors import JobError
from fpray.inputs.files.file import File
from fpray.inputs.settings import locate_data

Files = dict[PurePath, File]
"""Files in order, by their paths below the folder that they share."""
HIDDEN_PREFIXES = (".", "__MACOSX", "~$")
WILDCARDS = "*?["
RUN_MANIFEST = "run.json"
NO_PATIENCE = 0
"""Seconds to keep trying a store. One that fails this early is reported at once."""


def find_files(source: str, folder: Path) -> Files:
    """Finds all files of a file, a folder or a glob, other than hidden ones. A relative path starts at `folder`."""
    files = _remote_files(source) if uris.is_uri(source) else _local_files(source, folder)
    files = _without_results(files)
    return {path: files[path] for path in sorted(files)}


def _without_results(files: Files) -> Files:
    """A run's own Parquet, which lies in the folders beside its manifest, is no input."""
    run_folders = {path.parent for path in files if path.name == RUN_MANIFEST}
    if not run_folders:
        return files
    return {path: file for path, file in files.items() if run_folders.isdisjoint(path.parent.parents)}


def _is_hidden(name: str) -> bool:
    return name.startswith(HIDDEN_PREFIXES)


def _local_files(source: str, folder: Path) -> Files:
    matches = locate_data(source, folder)
    root = _shared_folder(matches)
    files: Files = {}
    for match in matches:
        paths = _files_below(match) if match.is_dir() else [match]
        for path in paths:
            files[path.relative_to(root)] = File.at(path)
    return files


def _shared_folder(paths: list[Path]) -> Path:
    if len(paths) == 1 and paths[0].is_dir():
        return paths[0]
    return Path(os.path.commonpath([path.parent for path in paths]))


def _files_below(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise JobError(f"data.source: {error.filename} can't be listed: {error.strerror}.")

    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        subfolders[:] = [name for name in subfolders if not _is_hidden(name)]
        yield from (Path(parent, name) for name in names if not _is_hidden(name))


def _remote_files(source: str) -> Files:
    root, pattern = _root_and_pattern(source.rstrip("/"))
    if pattern is None:
        file = uris.patiently(lambda: File.at(root), source, NO_PATIENCE)
        if file.exists:
            return {PurePath(PurePath(root).name): file}

    _, inner_root = uris.resolve(root)
    files: Files = {}
    for info in uris.patiently(lambda: uris.listing(root, recursive=True), source, NO_PATIENCE):
        name = info.path.removeprefix(f"{inner_root}/")
        is_hidden = any(_is_hidden(part) for part in name.split("/"))
        if info.is_file and not is_hidden and fnmatchcase(name, pattern or "*"):
            files[PurePath(name)] = File.listed(f"{root}/{name}", info)
    if not files:
        raise JobError(f"data.source: there is nothing at {source}.")
    return files


def _root_and_pattern(uri: str) -> tuple[str, str | None]:
    """Cuts a URI before its first part that has a wildcard."""
    parts = uri.split("/")
    for depth, part in enumerate(parts):
        if any(wildcard in part for wildcard in WILDCARDS):
            return "/".join(parts[:depth]), "/".join(parts[depth:])
    return uri, None
