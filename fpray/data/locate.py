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

SPLIT_WORDS = {"train": {"train"}, "test": {"test", "t10k"}}


def open_images(data: Data, folder: Path, default_split: str = "test") -> Source:
    """The images that `data` names. `folder` is where its relative paths start."""
    split, renamed = data.split or default_split, data.columns or {}
    if unknown := sorted(renamed.keys() - {"image", "label"}):
        raise JobError(f"data.columns: `{unknown[0]}` is not ours. Write `{{image: YOURS, label: YOURS}}`.")
    if data.source in NAMED:
        return open_npz(fetch(data.source, split), split, {})

    root, paths = find_files(data.source, folder)
    source: Source
    if tables := [path for path in paths if path.suffix.lower() in (".parquet", ".pq")]:
        source = ParquetImages([File.at(path) for path in of_split(tables, root, split)], renamed)
    elif images := [path for path in paths if path.suffix.lower() in SUFFIXES]:
        source = ImageFiles(root, images)
    elif arrays := [path for path in paths if path.suffix.lower() == ".npz"]:
        source = open_npz(_only(of_split(arrays, root, split)), split, renamed)
    elif arrays := [path for path in paths if re.search(r"idx[34]|\.idx", path.name)]:
        source = open_idx(_only(of_split(arrays, root, split)))
    else:
        raise JobError(
            f"data.source: {folder / data.source} has no images that fpray reads: "
            "Parquet, .npz, IDX (as in `t10k-images-idx3-ubyte.gz`) or image files."
        )
    if not len(source):
        raise JobError(f"data.source: {folder / data.source} has no rows.")
    return source


def find_files(source: str, folder: Path) -> tuple[Path, list[Path]]:
    """The folder at which a file, folder or glob starts, and its files in order, hidden ones left out."""
    paths = locate_data(source, folder)
    if paths[0].is_dir():
        return paths[0], sorted(_walk(paths[0]))
    return Path(os.path.commonpath([path.parent for path in paths])), paths


def _walk(root: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise JobError(f"data.source: {error.filename} can't be listed: {error.strerror}.")

    found = []
    for parent, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(parent, name) for name in files if not name.startswith(".")]
    return found


def of_split(paths: list[Path], root: Path, split: str) -> list[Path]:
    """The files of one split, where the names show that there are several."""
    words = {path: set(re.split(r"[\W_]+", str(path.relative_to(root)).lower())) for path in paths}
    splits = {name: [path for path in paths if words[path] & marks] for name, marks in SPLIT_WORDS.items()}
    return splits[split] if all(splits.values()) else paths


def _only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise JobError(f"data.source: name one of {', '.join(path.name for path in paths)}.")
    return paths[0]
