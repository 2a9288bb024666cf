"""Choosing the reader for the images that a job's `data` names."""

import re
from enum import StrEnum
from pathlib import Path, PurePath

from fpray.core.errors import JobError
from fpray.inputs.files.file import File
from fpray.inputs.files.listing import Files, find_files
from fpray.inputs.files.opening import PARQUET_SUFFIXES, open_records, refuse_other_formats_keys, tables_among
from fpray.inputs.files.records import Records
from fpray.inputs.files.splits import files_of_split, is_of_split
from fpray.inputs.image.arrays import open_idx, open_npz
from fpray.inputs.image.folder import IMAGE_SUFFIXES, ImageFiles
from fpray.inputs.image.named import fetch
from fpray.inputs.image.parquet import ParquetImages, is_file_content
from fpray.inputs.image.paths import IMAGE_COLUMNS, ImagePaths, are_image_paths
from fpray.inputs.labelled import LABEL_COLUMNS
from fpray.inputs.roles import Renamed, find_column, need_column, renamed_columns
from fpray.inputs.settings import NAMED_DATA_SETS, Data
from fpray.inputs.source import Source

IDX_IMAGES = re.compile(r"idx[34]")
"""An IDX file's name says how many dimensions it has. Labels have one."""
ROWS_LOOKED_AT = 256
"""So many cells show what a column holds."""


class ImageStorage(StrEnum):
    """The ways to store images. Each value is what messages call it."""

    FILES = "image files"
    TABLE = "a table"
    NPZ = ".npz"
    IDX = "IDX files"


def open_images(data: Data, folder: Path, default_split: str = "test") -> Source:
    """Opens the images that a job's `data` names. A relative path starts at `folder`."""
    split = data.split or default_split
    renamed = renamed_columns(data, "image", "label")
    if data.source in NAMED_DATA_SETS:
        refuse_other_formats_keys(data, suffix="")
        if split == "all":
            raise JobError(f"data.split: {data.source} has `train` and `test`.")
        file = File.at(fetch(data.source, split))
        return open_npz(file, split, renamed)

    storage, files = _only_storage(find_files(data.source, folder), data.source)
    if storage is ImageStorage.TABLE:
        return _open_table(data, folder, default_split, renamed)
    refuse_other_formats_keys(data, suffix="")
    if renamed and storage is not ImageStorage.NPZ:
        raise JobError(f"data.columns: {storage} have no columns to rename. Leave this key out.")
    source = _open(storage, files, data, split, renamed)
    if len(source) == 0:
        raise JobError(f"data.source: {data.source} has no rows.")
    return source


def holds_images(data: Data, folder: Path) -> bool:
    """Does a job's `data` name images, and not a table or text?"""
    if data.source in NAMED_DATA_SETS:
        return True
    files_by_storage = _files_by_storage(find_files(data.source, folder))
    if ImageStorage.TABLE not in files_by_storage:
        return len(files_by_storage) > 0
    records = open_records(data, folder, IMAGE_COLUMNS + LABEL_COLUMNS, most_rows=ROWS_LOOKED_AT)
    column = find_column("image", list(records.types), data.columns or {}, *IMAGE_COLUMNS)
    cells = _first_cells(records, column) if column else []
    return are_image_paths(cells) or any(map(is_file_content, cells))


def _open_table(data: Data, folder: Path, default_split: str, renamed: Renamed) -> Source:
    records = open_records(data, folder, IMAGE_COLUMNS + LABEL_COLUMNS, default_split)
    column = need_column("image", list(records.types), renamed, *IMAGE_COLUMNS)
    records.require(column)
    cells = _first_cells(records, column)
    if any(map(is_file_content, cells)):
        return ParquetImages(records, column, renamed)
    if are_image_paths(cells):
        return ImagePaths(records, column, renamed)
    raise JobError(
        f"data.source: the column `{column}` holds neither the bytes of image files nor paths such as `cats/1.png`. "
        "Store one of these, or save arrays as .npz."
    )


def _first_cells(records: Records, column: str) -> list[object]:
    return [record.get(column) for record in records.read(range(min(len(records), ROWS_LOOKED_AT)))]


def _open(storage: ImageStorage, files: Files, data: Data, split: str, renamed: Renamed) -> Source:
    if storage is ImageStorage.FILES:
        if data.split:
            raise JobError("data.split: for image files, name the split's own folder instead.")
        return ImageFiles(files)
    if storage is ImageStorage.NPZ and len(files) == 1:  # Its splits, if it has any, are arrays within it.
        (file,) = files.values()
        source = open_npz(file, split, renamed)
        if data.split and not is_of_split(source.images.title, data.split):
            raise JobError(f"data.split: {source.images.title} is not named for `{split}`. Leave this key out.")
        return source

    chosen_files = list(files_of_split(files, data, split).values())
    if len(chosen_files) > 1:
        raise JobError(f"data.source: name one of {', '.join(file.path for file in chosen_files)}.")
    if storage is ImageStorage.NPZ:
        return open_npz(chosen_files[0], split, renamed)
    return open_idx(chosen_files[0])


def _only_storage(files: Files, source: str) -> tuple[ImageStorage, Files]:
    """The one way in which these files store images, and the files that do."""
    files_by_storage = _files_by_storage(files)
    if not files_by_storage:
        raise JobError(
            f"data.source: {source} has no images that fpray reads: "
            "image files, a table of them or of their paths, .npz, or IDX (as in `t10k-images-idx3-ubyte.gz`)."
        )
    if len(files_by_storage) > 1:
        mixed = " and ".join(f"{storage} ({min(paths)})" for storage, paths in files_by_storage.items())
        raise JobError(f"data.source: {source} mixes {mixed}. Name one file, or a glob.")
    return files_by_storage.popitem()


def _files_by_storage(files: Files) -> dict[ImageStorage, Files]:
    files_by_storage: dict[ImageStorage, Files] = {}
    for path, file in files.items():
        if storage := _storage(path):
            files_by_storage.setdefault(storage, {})[path] = file
    # Beside images, a text file is most often about them.
    if not files_by_storage and (tables := tables_among(files)):
        return {ImageStorage.TABLE: tables}
    return files_by_storage


def _storage(path: PurePath) -> ImageStorage | None:
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return ImageStorage.FILES
    if suffix in PARQUET_SUFFIXES:
        return ImageStorage.TABLE
    if suffix == ".npz":
        return ImageStorage.NPZ
    if IDX_IMAGES.search(path.name):
        return ImageStorage.IDX
    return None
