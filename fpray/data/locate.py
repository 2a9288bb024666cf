"""Which files a job's `data.source` means, and which reader they need."""

import os
import re
from pathlib import Path

from fpray.data.arrays import open_idx, open_npz
from fpray.data.folder import SUFFIXES, ImageFiles
from fpray.data.named import fetch
from fpray.data.parquet import ParquetImages
from fpray.data.settings import NAMED, Data, locate_data
from fpray.data.source import File, Source
from fpray.errors import JobError

SPLIT_WORDS = {"train": {"train"}, "test": {"test", "t10k"}, "validation": {"val", "valid", "validation"}}


def open_images(data: Data, folder: Path, default_split: str = "test") -> Source:
    """The images that `data` names. `folder` is where its relative paths start."""
    split, renamed = data.split or default_split, data.columns or {}
    if unknown := sorted(renamed.keys() - {"image", "label"}):
        raise JobError(f"data.columns: `{unknown[0]}` is not ours. Write `{{image: YOURS, label: YOURS}}`.")
    root, paths = find_files(data.source, folder) if data.source not in NAMED else (folder, [fetch(data.source, split)])
    kinds = {kind: path for path in reversed(paths) if (kind := _kind(path))}
    if len(kinds) != 1:
        raise JobError(
            f"data.source: {root} mixes {' and '.join(f'{kind} ({path.name})' for kind, path in kinds.items())}. "
            "Name one file, or a glob."
            if kinds
            else f"data.source: {folder / data.source} has no images that fpray reads: "
            "Parquet, .npz, IDX (as in `t10k-images-idx3-ubyte.gz`) or image files."
        )
    (kind,), paths = kinds, [path for path in paths if _kind(path)]
    if renamed and kind not in ("Parquet", ".npz"):
        raise JobError(f"data.columns: {kind} have no columns to rename. Leave this key out.")

    source: Source
    if kind == "image files":
        if data.split:
            raise JobError("data.split: for image files, name the split's own folder instead.")
        source = ImageFiles(root, paths)
    elif kind == ".npz":
        source = open_npz(paths[0] if len(paths) == 1 else _only(of_split(paths, root, data, split)), split, renamed)
    elif kind == "Parquet":
        source = ParquetImages([File.at(path) for path in of_split(paths, root, data, split)], renamed)
    else:
        source = open_idx(_only(of_split(paths, root, data, split)))
    if not len(source):
        raise JobError(f"data.source: {folder / data.source} has no rows.")
    return source


def _kind(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if suffix in SUFFIXES:
        return "image files"
    by_suffix = {".parquet": "Parquet", ".pq": "Parquet", ".npz": ".npz"}.get(suffix)
    return by_suffix or ("IDX files" if re.search(r"idx[34]", path.name) else None)


def find_files(source: str, folder: Path) -> tuple[Path, list[Path]]:
    """The folder at which a file, folder or glob starts, and its files in order, hidden ones left out."""
    paths = locate_data(source, folder)
    if len(paths) == 1 and paths[0].is_dir():
        return paths[0], sorted(_walk(paths[0]))
    files = sorted({file for path in paths for file in (_walk(path) if path.is_dir() else [path])})
    return Path(os.path.commonpath([path.parent for path in paths])), files


def _walk(root: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise JobError(f"data.source: {error.filename} can't be listed: {error.strerror}.")

    found = []
    for parent, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        if "run.json" in files:  # A run's own Parquet is no input.
            folders.clear()
        found += [Path(parent, name) for name in files if not name.startswith(".")]
    return found


def of_split(paths: list[Path], root: Path, data: Data, split: str) -> list[Path]:
    """The files of one split, where their names show that there are several, or the job asks for one."""
    words = {path: set(re.split(r"[\W_]+", str(path.relative_to(root)).lower())) for path in paths}
    splits = {name: own for name, marks in SPLIT_WORDS.items() if (own := [p for p in paths if words[p] & marks])}
    if len(splits) < 2 and not data.split:
        return paths
    if split not in splits:
        raise JobError(
            f"data.split: no file of {data.source} is named for `{split}`. "
            + (f"Choose from: {', '.join(splits)}." if splits else "Leave this key out.")
        )
    return splits[split]


def _only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise JobError(f"data.source: name one of {', '.join(path.name for path in paths)}.")
    return paths[0]
