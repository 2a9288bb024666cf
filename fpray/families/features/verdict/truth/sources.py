"""Where each input's truth is stored. A `cell` is one input's truth, as it was found there."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from fpray.core.errors import JobError, nearest
from fpray.core.work import InputRow
from fpray.families.features.verdict_settings import TRUTH_KEY, Truth
from fpray.inputs.files.file import File
from fpray.inputs.files.listing import find_files
from fpray.inputs.image.arrays import ArrayImages
from fpray.inputs.image.folder import READABLE_SUFFIXES, ImageFiles
from fpray.inputs.image.stored_array import StoredArray, npz_members
from fpray.inputs.settings import locate_data
from fpray.inputs.source import Source

CellOf = Callable[[InputRow], Any]
"""From a row of the data to its cell, which is None where it has no truth."""


class InputAndTruth(NamedTuple):
    """Both as they are stored."""

    stored: Any
    cell: Any


class WithTruth(Source):
    """A source whose inputs are `InputAndTruth`, so that each shard brings its own truth to its worker."""

    def __init__(self, source: Source, cell_of: CellOf) -> None:
        self.source = source
        self.cell_of = cell_of
        self.columns = source.columns

    def __len__(self) -> int:
        return len(self.source)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        return [row._replace(input=InputAndTruth(row.input, self._cell(row))) for row in self.source.read(ids)]

    def _cell(self, row: InputRow) -> Any:
        """Truth is stored by a row's position in the whole source, which in a sample is not its id."""
        return self.cell_of(row._replace(id=self.source.position_of(row.id)))


def named_cells(truth: Truth, source: Source, folder: Path) -> CellOf:
    """The cells that a job's block names. A relative path starts at `folder`."""
    key = f"{TRUTH_KEY}.{truth.form}"
    value = truth.value
    if not isinstance(value, str):
        return lambda row: value

    as_opened = source.as_opened
    if isinstance(as_opened, ImageFiles) and truth.form == "masks":
        return partial(_file_content, _mask_files(value, as_opened, folder, key))
    if isinstance(as_opened, ArrayImages) and as_opened.images.file.path.lower().endswith(".npz"):
        return partial(_array_item, _npz_array(value, as_opened, key))
    return _column(value, source, key)


def held_cells(truth: Any, n_inputs: int) -> CellOf:
    """The cells that a caller holds, one for each input."""
    if isinstance(truth, str | Path) or not hasattr(truth, "__len__"):
        raise JobError("truth: give a mask or a list for each input, or a block such as `{'words': ['cf']}`.")
    cells = list(truth)
    if any(isinstance(cell, str) for cell in cells):
        raise JobError(
            "truth: give a list for each input, as in `[['a'], ['b']]`. "
            "For one list that holds for all inputs, give `{'words': [...]}` or `{'columns': [...]}`."
        )
    if len(cells) != n_inputs:
        raise JobError(f"truth: there are {n_inputs} inputs and {len(cells)} truths.")
    return lambda row: cells[row.id]


def _column(written: str, source: Source, key: str) -> CellOf:
    """`objects.bbox` is the field `bbox` of the column `objects`."""
    spare_columns = [name for name in source.columns if name != "label"]
    by_spelling = {name.lower(): name for name in spare_columns} | {name: name for name in spare_columns}
    for name, *path in ([written], written.split(".")):
        column = by_spelling.get(name) or by_spelling.get(name.lower())
        if column:
            return partial(_column_cell, column, path, key)

    message = f"{key}: beside the model's input and the label, the data has no column `{written}`."
    if spare_columns:
        message += f" {nearest(written, spare_columns)}"
    if not key.endswith(".masks"):
        message += " A truth that is the same for every input is written as a list, in brackets."
    raise JobError(message)


def _column_cell(column: str, path: Sequence[str], key: str, row: InputRow) -> Any:
    cell = row.columns[column]
    for field in path:
        cell = _field(cell, field, key)
    return cell


def _field(cell: Any, field: str, key: str) -> Any:
    """Of a struct, or of each struct in a list."""
    if cell is None:
        return None
    if isinstance(cell, list):
        return [_field(item, field, key) for item in cell]
    if not isinstance(cell, Mapping) or field not in cell:
        raise JobError(f"{key}: the column has no field `{field}`.")
    return cell[field]


def _npz_array(name: str, images: ArrayImages, key: str) -> StoredArray:
    file = images.images.file
    members = npz_members(file)
    if name not in members:
        raise JobError(f"{key}: {file.path} has no array `{name}`. {nearest(name, members)}")
    array = StoredArray(file, name)
    if array.shape[:1] != (len(images),):
        raise JobError(f"{key}: there are {len(images)} images, and `{name}` has the shape {array.shape}.")
    return array


def _array_item(array: StoredArray, row: InputRow) -> Any:
    (item,) = array.read(row.id, count=1)
    return item


def _mask_files(masks: str, images: ImageFiles, folder: Path, key: str) -> list[File | None]:
    """Each image's mask: the file of the same relative name or, as a JPEG's mask is a PNG, with another suffix."""
    locate_data(masks, folder, key)
    files = {path: file for path, file in find_files(masks, folder).items() if path.suffix.lower() in READABLE_SUFFIXES}
    if not set(images.files).isdisjoint(files.values()):
        raise JobError(f"{key}: these masks are among the images of `data.source`. Keep them in a folder beside it.")

    masks_by_stem = defaultdict(list)
    for path, file in files.items():
        masks_by_stem[path.with_suffix("")].append(file)
    paths = [PurePath(path) for path in images.paths]
    images_per_stem = Counter(path.with_suffix("") for path in paths)

    found: list[File | None] = []
    for path in paths:
        stem = path.with_suffix("")
        candidates = masks_by_stem[stem]
        if path in files or not candidates:
            found.append(files.get(path))
        elif len(candidates) == 1 and images_per_stem[stem] == 1:
            found.append(candidates[0])
        else:
            raise JobError(f"{key}: several files are named {stem}, so it is not clear which is the mask of {path}.")
    if not any(found):
        raise JobError(f"{key}: no mask in {masks} is named like an image, such as {paths[0]}.")
    return found


def _file_content(files: Sequence[File | None], row: InputRow) -> bytes | None:
    file = files[row.id]
    if file is None:
        return None
    try:
        return file.read()
    except OSError as error:
        raise JobError(f"{TRUTH_KEY}.masks: {file.path} can't be read: {error.strerror}.") from error
