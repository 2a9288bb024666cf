"""Parquet files as one table, streamed so that a row group never has to fit in memory."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fpray.core.errors import JobError
from fpray.core.work import Record
from fpray.inputs.files.file import File
from fpray.inputs.source import CHUNK


class ParquetRows:
    """Records by position. Reading on from the last position is cheap."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files = files
        self.schema: pa.Schema = _open(files[0]).schema_arrow
        self.groups: list[tuple[File, int]] = []
        sizes = []
        for file in files:
            parquet = _open(file)
            if set(parquet.schema_arrow) != set(self.schema):
                raise JobError(f"data.source: {file.path} has other columns or types than {files[0].path}.")
            self.groups += [(file, group) for group in range(parquet.num_row_groups)]
            sizes += [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
        self.starts = list(accumulate(sizes, initial=0))
        self._rewind(None, 0)

    def __len__(self) -> int:
        return self.starts[-1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_group": None, "_batches": None, "_held": []}

    def distinct(self, column: str) -> set[Any]:
        batches = (batch for file in self.files for batch in _open(file).iter_batches(columns=[column]))
        return {value for batch in batches for value in batch[column].unique().to_pylist()} - {None}

    def read(self, ids: Sequence[int]) -> list[Record]:
        records = []
        for position in ids:
            if not self._first <= position < self._first + len(self._held):
                self._seek(position)
            records.append(self._held[position - self._first])
        return records

    def _rewind(self, group: int | None, first: int) -> None:
        self._group, self._first = group, first
        self._held: list[Record] = []
        self._batches: Iterator[pa.RecordBatch] = iter(())

    def _seek(self, position: int) -> None:
        group = bisect_right(self.starts, position) - 1
        file, index = self.groups[group]
        file.check()
        if group != self._group or position < self._first:
            self._rewind(group, self.starts[group])
            self._batches = _open(file).iter_batches(CHUNK, row_groups=[index], use_threads=False)
        self._first += len(self._held)
        try:
            while position >= self._first + len(batch := next(self._batches)):
                self._first += len(batch)
        except (OSError, pa.ArrowException) as error:
            raise JobError(f"data.source: {file.path} can't be read near row {position}: {error}") from error
        self._held = batch.to_pylist()


def _open(file: File) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(file.open(), buffer_size=1 << 20, pre_buffer=False)
    except (OSError, pa.ArrowException) as error:
        raise JobError(f"data.source: {file.path} can't be read as Parquet: {error}") from error
