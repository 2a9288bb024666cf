"""Parquet files as one table, streamed so that a row group never has to fit in memory."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from fpray.core.errors import JobError
from fpray.core.work import Record
from fpray.inputs.files.file import BUFFER_BYTES, File
from fpray.inputs.source import ROWS_AT_A_TIME


class _RowGroup(NamedTuple):
    file: File
    number: int
    """Which of the file's row groups it is."""
    start: int
    """The position of its first row among the rows of all files."""


class _Cursor:
    """Moves forwards through one row group, and holds one batch of its rows."""

    def __init__(self, group: _RowGroup) -> None:
        self.group = group
        self.batches = _open(group.file).iter_batches(ROWS_AT_A_TIME, row_groups=[group.number], use_threads=False)
        self.records: list[Record] = []
        # The positions of `records`, as in a range.
        self.start = group.start
        self.stop = group.start

    def advance_to(self, position: int) -> None:
        """Moves on to the batch that has this row. Only that batch is turned into Python's values."""
        try:
            while position >= self.stop:
                batch = next(self.batches)
                self.start = self.stop
                self.stop += len(batch)
        except (OSError, pa.ArrowException) as error:
            path = self.group.file.path
            raise JobError(f"data.source: {path} can't be read near row {position}: {error}") from error
        self.records = batch.to_pylist()


class ParquetRows:
    """The records of Parquet files that have the same columns. Reading on from the last position is cheap."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files = files
        self.schema: pa.Schema = _open(files[0]).schema_arrow
        self._groups: list[_RowGroup] = []
        self._n_rows = 0
        self._cursor: _Cursor | None = None
        for file in files:
            parquet = _open(file)
            if set(parquet.schema_arrow) != set(self.schema):
                raise JobError(f"data.source: {file.path} has other columns or types than {files[0].path}.")
            for number in range(parquet.num_row_groups):
                self._groups.append(_RowGroup(file, number, start=self._n_rows))
                self._n_rows += parquet.metadata.row_group(number).num_rows

    def __len__(self) -> int:
        return self._n_rows

    def __getstate__(self) -> dict[str, Any]:
        """An open file can't be pickled."""
        return vars(self) | {"_cursor": None}

    def distinct(self, column: str) -> set[Any]:
        """Gives the values that occur in a column, other than null."""
        values = set()
        for file in self.files:
            for batch in _open(file).iter_batches(columns=[column]):
                values.update(batch[column].unique().to_pylist())
        return values - {None}

    def read(self, ids: Sequence[int]) -> list[Record]:
        """Gives the records at these positions."""
        records = []
        for position in ids:
            cursor = self._cursor
            if cursor is None or not cursor.start <= position < cursor.stop:
                cursor = self._seek(position)
            records.append(cursor.records[position - cursor.start])
        return records

    def _seek(self, position: int) -> _Cursor:
        if not 0 <= position < len(self):
            raise IndexError(f"There is no row {position}.")
        groups_begun = bisect_right(self._groups, position, key=lambda group: group.start)
        group = self._groups[groups_begun - 1]
        group.file.check()
        cursor = self._cursor
        if cursor is None or cursor.group != group or position < cursor.start:
            cursor = _Cursor(group)
        self._cursor = None  # A cursor that fails on its way is of no further use.
        cursor.advance_to(position)
        self._cursor = cursor
        return cursor


def _open(file: File) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(file.open(), buffer_size=BUFFER_BYTES, pre_buffer=False)
    except (OSError, pa.ArrowException) as error:
        raise JobError(f"data.source: {file.path} can't be read as Parquet: {error}") from error
