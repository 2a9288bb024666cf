"""Images as one array, in an IDX or .npz file. Rows are read from the stream, never the whole array."""

import gzip
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import IO, Any, cast

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fpray.core.errors import JobError
from fpray.core.work import InputRow
from fpray.inputs.files.file import File
from fpray.inputs.labels import number_names
from fpray.inputs.source import Source, class_number, find_column, need_column

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
UNREADABLE = (
    gzip.BadGzipFile,
    PermissionError,
    EOFError,
    ValueError,
    KeyError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)


class StoredArray:
    """The array in an IDX file, or the one called `member` in an .npz file."""

    def __init__(self, file: File, member: str | None = None) -> None:
        self.file, self.member = file, member
        self.name = f"`{member}` in {file.path}" if member else file.path
        self._stream: IO[bytes] | None = None
        try:
            with self._open() as stream:
                self.shape, self.dtype = _npy_header(stream) if member else _idx_header(stream)
                self.offset = stream.tell()
        except UNREADABLE as error:
            raise JobError(f"data.source: {self.name} can't be read: {error}") from error

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stream": None}

    def _open(self) -> IO[bytes]:
        stream = self.file.open()
        if self.member:
            return zipfile.ZipFile(stream).open(f"{self.member}.npy")
        return cast(IO[bytes], gzip.open(stream)) if self.file.path.endswith(".gz") else stream

    def read(self, start: int, count: int) -> NDArray[Any]:
        self._stream = self._stream or self._open()
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        try:
            if self._stream.tell() != self.offset + start * size:
                self._stream.seek(self.offset + start * size)
            return np.frombuffer(self._stream.read(count * size), self.dtype).reshape(count, *self.shape[1:])
        except UNREADABLE as error:
            raise JobError(f"data.source: {self.name} is cut short or damaged at row {start}.") from error

    def values(self) -> list[Any]:
        """All of a one-dimensional array."""
        return self.read(0, len(self)).ravel().tolist()


def _idx_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    zeros, kind, dimensions = struct.unpack(">HBB", stream.read(4))
    if zeros or kind not in IDX_TYPES:
        raise ValueError("it doesn't begin like an IDX file")
    return struct.unpack(f">{dimensions}I", stream.read(4 * dimensions)), np.dtype(IDX_TYPES[kind])


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, and fpray never unpickles. Save a numeric or text array.")
    if by_column and len(shape) > 1:
        raise ValueError("it is stored column by column. Save `np.ascontiguousarray(array)`.")
    return shape, dtype


class ArrayImages(Source):
    def __init__(self, images: StoredArray, labels: StoredArray | None, classes: list[str] | None) -> None:
        if len(images.shape) not in (3, 4):
            raise JobError(
                f"data.source: {images.name} has the shape {images.shape}. "
                "Images must be (N, height, width), with any channels second or last."
            )
        if labels is not None and labels.shape not in ((len(images),), (len(images), 1)):
            raise JobError(
                f"data.source: {labels.name} has the shape {labels.shape}, "
                f"but {len(images)} images need one label each."
            )
        self.images, self.classes, self.columns = images, classes, {"label": int}
        values = [None] * len(images) if labels is None else labels.values()
        if labels is not None and labels.dtype.kind in "SU":
            names = np.array(values, dtype=str).tolist()
            numbers, self.classes = number_names(names)
            values, self.numbered = [numbers.get(name) for name in names], self.classes is None
        self.labels = [class_number(value) for value in values]

    def __len__(self) -> int:
        return len(self.images)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        self.images.file.check()
        return [InputRow(i, self.images.read(i, 1)[0], {"label": self.labels[i]}) for i in ids]


def open_idx(file: File) -> ArrayImages:
    """`t10k-images-idx3-ubyte`, with the labels of `t10k-labels-idx1-ubyte` if that lies beside it."""
    own = PurePath(file.path).name
    twin = file.path.removesuffix(own) + own.removesuffix(".gz").replace("images", "labels").replace("idx3", "idx1")
    beside = [found for found in (File.at(twin), File.at(f"{twin}.gz")) if found.stamp and found != file]
    return ArrayImages(StoredArray(file), StoredArray(beside[0]) if beside else None, None)


def open_npz(file: File, split: str, renamed: dict[str, str]) -> ArrayImages:
    """The arrays `image`, `label` and `classes`, or those that Keras and MedMNIST would write."""
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
    except UNREADABLE as error:
        raise JobError(f"data.source: {file.path} can't be read as .npz: {error}") from error
    images = need_column("image", names, renamed, "images", "x", f"x_{split}", f"{split}_images")
    # The labels are named like the images, so that they are never another split's.
    twin = re.sub(r"(?<![a-z])x(?![a-z])", "y", images.lower()).replace("image", "label")
    labels = find_column("label", [name for name in names if name != images], renamed, twin, "labels", "y")
    return ArrayImages(
        StoredArray(file, images),
        StoredArray(file, labels) if labels else None,
        np.array(StoredArray(file, "classes").values(), dtype=str).tolist() if "classes" in names else None,
    )
