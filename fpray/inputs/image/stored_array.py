"""An array in an IDX or .npz file. Its rows are read from the stream, so the whole array is never in memory."""

import gzip
import math
import struct
import zipfile
import zlib
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fpray.core.errors import JobError
from fpray.inputs.files.file import File

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
"""NumPy's name for each code of a type in an IDX file."""
READ_ERRORS = (
    gzip.BadGzipFile,
    PermissionError,
    EOFError,
    ValueError,
    KeyError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)


class _ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class StoredArray:
    """The array in an IDX file, or the one called `member` in an .npz file."""

    def __init__(self, file: File, member: str | None = None) -> None:
        self.file = file
        self.member = member
        self.title = f"`{member}` in {file.path}" if member else file.path
        self._stream: IO[bytes] | None = None
        try:
            with self._open() as stream:
                self.shape, self.dtype = _npy_header(stream) if member else _idx_header(stream)
                self._header_bytes = stream.tell()
        except READ_ERRORS as error:
            raise JobError(f"data.source: {self.title} can't be read: {error}") from error

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 0

    def __getstate__(self) -> dict[str, Any]:
        """An open file can't be pickled."""
        return vars(self) | {"_stream": None}

    def read(self, start: int, count: int) -> NDArray[Any]:
        """Gives `count` rows, from the row `start` on."""
        if self._stream is None:
            self._stream = self._open()
        row_shape = self.shape[1:]
        row_bytes = math.prod(row_shape) * self.dtype.itemsize
        offset = self._header_bytes + start * row_bytes
        try:
            if self._stream.tell() != offset:
                self._stream.seek(offset)
            content = self._stream.read(count * row_bytes)
            return np.frombuffer(content, self.dtype).reshape(count, *row_shape)
        except READ_ERRORS as error:
            raise JobError(f"data.source: {self.title} is cut short or damaged at row {start}.") from error

    def values(self) -> list[Any]:
        """Gives all of a small array, such as the labels, as one list."""
        return self.read(0, len(self)).ravel().tolist()

    def texts(self) -> list[str]:
        """Gives the `values` as text."""
        return np.array(self.values(), dtype=str).tolist()

    def _open(self) -> IO[bytes]:
        stream = self.file.open()
        if self.member:
            return zipfile.ZipFile(stream).open(f"{self.member}.npy")
        if self.file.path.endswith(".gz"):
            return cast(IO[bytes], gzip.open(stream))
        return stream


def npz_members(file: File) -> list[str]:
    """Gives the names of the arrays in an .npz file."""
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except READ_ERRORS as error:
        raise JobError(f"data.source: {file.path} can't be read as .npz: {error}") from error


def _idx_header(stream: IO[bytes]) -> _ArrayHeader:
    zeros, type_code, n_dimensions = _unpack(">HBB", stream)
    if zeros != 0 or type_code not in IDX_TYPES:
        raise ValueError("it doesn't begin like an IDX file")
    shape = _unpack(f">{n_dimensions}I", stream)
    return _ArrayHeader(shape, np.dtype(IDX_TYPES[type_code]))


def _unpack(struct_format: str, stream: IO[bytes]) -> tuple[int, ...]:
    content = stream.read(struct.calcsize(struct_format))
    return struct.unpack(struct_format, content)


def _npy_header(stream: IO[bytes]) -> _ArrayHeader:
    version = npy.read_magic(stream)
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, is_stored_by_column, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, and fpray never unpickles. Save a numeric or text array.")
    if is_stored_by_column and len(shape) > 1:
        raise ValueError("it is stored column by column. Save `np.ascontiguousarray(array)`.")
    return _ArrayHeader(shape, dtype)
