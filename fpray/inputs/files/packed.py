"""The rows of a text file or a workbook, held as Parquet in memory, which takes less room than their text."""

import gzip
import io
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from fpray.inputs.files.file import File

RowT = TypeVar("RowT", bound=Sized)
MOST_CHUNK_ROWS = 4096
MOST_CHUNK_CELLS = 200_000


@dataclass(frozen=True)
class TableFile:
    """One file, and what the job wants of it. Its reader raises a `ValueError` for whatever is wrong with it."""

    file: File
    suffix: str
    expected: Sequence[str]
    """The names of the columns that the job looks for, in lower case. Plain lines are the first of them."""
    encoding: str
    sheet: str | None
    most_rows: int | None

    def stream(self) -> Any:
        stream = self.file.open()
        return gzip.open(stream) if self.file.path.lower().endswith(".gz") else stream

    def text(self) -> io.TextIOWrapper:
        """It makes every kind of line ending the same."""
        return io.TextIOWrapper(self.stream(), self.encoding)


@dataclass
class Packed:
    """One file. Each chunk has some of its rows, and every cell is text."""

    chunks: list[bytes] = field(default_factory=list)
    n_rows: int = 0
    n_columns: int = 0
    faults: dict[str, str] = field(default_factory=dict)
    """By column, why a job can't use it."""
    orders: set[tuple[str, ...]] = field(default_factory=set)
    """Of the keys of its records, where each has its own."""
    semicolons: bool = False

    def add(self, names: Sequence[str], rows: Sequence[Sequence[str | None]]) -> None:
        """A column without a name, such as the index that pandas writes, is left out."""
        columns = zip(names, zip(*rows, strict=True), strict=True)
        arrays = [pa.array(cells, pa.string()) for name, cells in columns if name]
        chunk = pa.Table.from_arrays(arrays, [name for name in names if name])
        sink = io.BytesIO()
        pq.write_table(chunk, sink, compression="zstd", write_statistics=False, store_schema=False)
        self.chunks.append(sink.getvalue())
        self.n_rows += len(rows)
        self.n_columns = len(names)


def in_chunks(rows: Iterator[RowT]) -> Iterable[list[RowT]]:
    """So many rows at a time that they take little memory as Python's values."""
    for first in rows:
        yield [first, *islice(rows, min(MOST_CHUNK_ROWS, MOST_CHUNK_CELLS // (len(first) + 1)))]


class Spellings(dict[str, str]):
    """The first spelling of each column's name, by that name in lower case."""

    def of(self, names: Sequence[str]) -> dict[str, str]:
        """The one spelling of each of these. Where they stand side by side, `x` and `X` are two columns."""
        side_by_side = set(names)
        first_spellings = {name: self.setdefault(name.lower(), name) for name in names}
        return {name: name if first in side_by_side else first for name, first in first_spellings.items()}
