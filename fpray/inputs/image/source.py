"""The reader for the images that a job's `data` names."""

import re
from pathlib import Path, PurePath

from fpray.core.errors import JobError
from fpray.inputs.files.file import File
from fpray.inputs.files.listing import Files, find_files, of_split
from fpray.inputs.files.parquet import ParquetRows
from fpray.inputs.image.arrays import open_idx, open_npz
from fpray.inputs.image.folder import SUFFIXES, ImageFiles
from fpray.inputs.image.named import fetch
from fpray.inputs.image.parquet import ParquetImages
from fpray.inputs.settings import NAMED, Data, renamed_columns
from fpray.inputs.source import Source, find_column


def open_images(data: Data, folder: Path, default_split: str = "test") -> Source:
    """`folder` is where relative paths start."""
    split, renamed = data.split or default_split, renamed_columns(data, "image", "label")
    if data.source in NAMED:
        return open_npz(File.at(fetch(data.source, split)), split, renamed)
    kind, files = _one_kind(find_files(data.source, folder), data.source)
    if renamed and kind not in ("Parquet", ".npz"):
        raise JobError(f"data.columns: {kind} have no columns to rename. Leave this key out.")

    source: Source
    if kind == "image files":
        if data.split:
            raise JobError("data.split: for image files, name the split's own folder instead.")
        source = ImageFiles(files)
    elif kind == ".npz":
        source = open_npz(_only(of_split(files, data, split) if len(files) > 1 else [*files.values()]), split, renamed)
    elif kind == "Parquet":
        source = ParquetImages(of_split(files, data, split), renamed)
    else:
        source = open_idx(_only(of_split(files, data, split)))
    if not len(source):
        raise JobError(f"data.source: {data.source} has no rows.")
    return source


def holds_images(data: Data, folder: Path) -> bool:
    if data.source in NAMED:
        return True
    files = find_files(data.source, folder)
    if parquet := [file for path, file in files.items() if _kind(path) == "Parquet"]:
        return find_column("image", ParquetRows(parquet[:1]).schema.names, data.columns or {}, "img") is not None
    return any(map(_kind, files))


def _one_kind(files: Files, source: str) -> tuple[str, Files]:
    kinds: dict[str, Files] = {}
    for path, file in files.items():
        if kind := _kind(path):
            kinds.setdefault(kind, {})[path] = file
    if not kinds:
        raise JobError(
            f"data.source: {source} has no images that fpray reads: "
            "Parquet, .npz, IDX (as in `t10k-images-idx3-ubyte.gz`) or image files."
        )
    if len(kinds) > 1:
        mixed = " and ".join(f"{kind} ({min(own)})" for kind, own in kinds.items())
        raise JobError(f"data.source: {source} mixes {mixed}. Name one file, or a glob.")
    return kinds.popitem()


def _kind(path: PurePath) -> str | None:
    suffix = path.suffix.lower()
    if suffix in SUFFIXES:
        return "image files"
    by_suffix = {".parquet": "Parquet", ".pq": "Parquet", ".npz": ".npz"}.get(suffix)
    return by_suffix or ("IDX files" if re.search(r"idx[34]", path.name) else None)


def _only(files: list[File]) -> File:
    if len(files) > 1:
        raise JobError(f"data.source: name one of {', '.join(file.path for file in files)}.")
    return files[0]
