"""Parquet files as one table, streamed so that a row group never has to fit in memory."""

import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fpray.data.file import File
from fpray.data.labels import number_names
from fpray.data.source import CHUNK, Source, class_number, find_column, need_column
from fpray.errors import JobError
from fpray.work import Failure, Record, Row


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


class ParquetImages(Source):
    """A table with an `image` column of encoded bytes, or of Hugging Face's struct."""

    def __init__(self, files: Sequence[File], renamed: dict[str, str]) -> None:
        self.rows = ParquetRows(files)
        schema = self.rows.schema
        self.image = need_column("image", schema.names, renamed, "img")
        self.label = find_column("label", schema.names, renamed, "labels")
        others = [field for field in schema if field.name not in (self.image, self.label)]
        self.others = {f"data_{f.name}" if f.name == "label" else f.name: f.name for f in others}
        self.columns = {"label": int} | {name: schema.field(own).type for name, own in self.others.items()}
        self.numbers: dict[str, int] = {}

        kind = schema.field(self.image).type
        if not (_is_bytes(kind) or (pa.types.is_struct(kind) and "bytes" in kind.names)):
            raise JobError(
                f"data.source: the column `{self.image}` holds {kind}, not the bytes of image files. "
                "Store each image as PNG or JPEG bytes, or save arrays as .npz."
            )
        if self.label is not None:
            self._read_classes(self.label, schema)

    def _read_classes(self, column: str, schema: pa.Schema) -> None:
        if pa.types.is_nested(schema.field(column).type):
            raise JobError(f"data.source: `{column}` must hold one class for each image, not a list.")
        values = self.rows.distinct(column)
        if any(isinstance(value, str) for value in values):
            self.numbers, self.classes = number_names(values)
            self.numbered = self.classes is None
            return
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        self.classes = described.get("info", {}).get("features", {}).get(column, {}).get("names")

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, ids: Sequence[int]) -> list[Row]:
        return [self._row(*pair) for pair in zip(ids, self.rows.read(ids), strict=True)]

    def _row(self, position: int, record: Record) -> Row:
        image = record[self.image]
        image = image["bytes"] if isinstance(image, dict) else image
        label = record[self.label] if self.label else None
        columns = {"label": self.numbers.get(label) if isinstance(label, str) else class_number(label)}
        columns |= {name: record[own] for name, own in self.others.items()}
        return Row(position, image or Failure("the row holds no image bytes"), columns)


def _is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())
