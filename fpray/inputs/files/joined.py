"""Files as one table, joined by column name. It is streamed, so a row group never has to fit in memory."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from math import ceil
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from fpray.core.errors import JobError
from fpray.core.uris import is_uri
from fpray.core.work import Record
from fpray.inputs.cells import passed_on_type, python_values
from fpray.inputs.files.file import BUFFER_BYTES, File
from fpray.inputs.files.listing import Files
from fpray.inputs.files.packed import Packed, Spellings
from fpray.inputs.files.records import Records
from fpray.inputs.source import ROWS_AT_A_TIME

COLUMN_GROUPS = 16
"""Whole columns are read in so many passes, to bound the memory."""
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class _RowGroup(NamedTuple):
    file: File
    packed: bytes | None
    """The Parquet that it is in, unless that is the file itself."""
    number: int
    names: dict[str, str]
    """What the joined table calls each of its columns."""
    partition: Record
    """The cells that its folders' names give to each of its rows."""
    start: int
    """The position of its first row among the rows of all files."""

    def batches(self, size: int, columns: Set[str] = frozenset()) -> Iterator[pa.RecordBatch]:
        own_names = [own for own, name in self.names.items() if name in columns] if columns else None
        for batch in _open(self.file, self.packed).iter_batches(size, [self.number], own_names, use_threads=False):
            batch = batch.rename_columns([self.names[own] for own in batch.schema.names])
            for name, cell in self.partition.items():
                batch = batch.append_column(name, pa.repeat(pa.scalar(cell, pa.string()), len(batch)))
            yield batch


class _Cursor:
    """Moves forwards through one row group, and holds the records of one batch."""

    def __init__(self, group: _RowGroup) -> None:
        self.group = group
        self.batches = group.batches(ROWS_AT_A_TIME)
        self.positions = range(group.start, group.start)
        self.records: list[Record] = []

    def advance_to(self, position: int) -> None:
        while position not in self.positions:
            batch = next(self.batches)
            self.positions = range(self.positions.stop, self.positions.stop + len(batch))
        rows = zip(*map(python_values, batch.columns), strict=True)
        self.records = [dict(zip(batch.schema.names, row, strict=True)) for row in rows]


class JoinedFiles(Records):
    """Parquet files, or files of another format that have been `packed`. Reading on from the last position is cheap."""

    def __init__(self, files: Files, packed: dict[PurePath, Packed] | None = None) -> None:
        self.types = {}
        self._metadata: list[dict[bytes, bytes]] = []
        self._orders: set[tuple[str, ...]] = set()
        self.semicolons = packed is not None and all(one.semicolons for one in packed.values())
        self.is_in_a_store = not packed and any(is_uri(file.path) for file in files.values())
        self._faults: dict[str, str] = {}
        self._spellings = Spellings()
        self._groups: list[_RowGroup] = []
        self._n_rows = 0
        self._cursor: _Cursor | None = None

        names_by_file = {}
        for path, file in files.items():
            names_by_file[file] = self._add_packed(path, file, packed[path]) if packed else self._add(path, file, None)
        for file, names in names_by_file.items():
            for name in self.types.keys() - names:
                self._faults[name] = f"{file.path} lacks the column `{name}`. Add it, or leave that file out."

        partition_names = {name for group in self._groups for name in group.partition}
        self.written = set(self.types) if packed else partition_names

    def _add_packed(self, path: PurePath, file: File, packed: Packed) -> set[str]:
        names = {name for chunk in packed.chunks for name in self._add(path, file, chunk)}
        for name, fault in packed.faults.items():
            self._faults[self._spellings.of([name])[name]] = f"{file.path}: {fault}"
        self._orders.update(tuple(self._spellings.of(order).values()) for order in packed.orders)
        return names

    def _add(self, path: PurePath, file: File, chunk: bytes | None) -> set[str]:
        """Takes in the row groups of a file or a chunk, and gives the names of its columns."""
        parquet = _open(file, chunk)
        schema = parquet.schema_arrow
        self._metadata.append(schema.metadata or {})
        names = self._spellings.of(schema.names)
        self._orders.add(tuple(names.values()))
        in_folder_names = _partition(path)
        spelt = self._spellings.of(list(in_folder_names))
        partition = {name: in_folder_names[own] for own, name in spelt.items() if name not in names.values()}

        for field in schema:
            name = names[field.name]
            own_type = str if chunk else passed_on_type(field.type)
            # Text holds any two types that disagree.
            self.types[name] = own_type if str(self.types.get(name, own_type)) == str(own_type) else str
            if len(schema.get_all_field_indices(field.name)) > 1:
                self._faults[name] = f"{file.path}: two columns are called `{name}`."
        self.types |= dict.fromkeys(partition, str)

        for number in range(parquet.num_row_groups):
            if n_rows := parquet.metadata.row_group(number).num_rows:
                self._groups.append(_RowGroup(file, chunk, number, names, partition, self._n_rows))
                self._n_rows += n_rows
        return {*names.values(), *partition}

    def __len__(self) -> int:
        return self._n_rows

    def __getstate__(self) -> dict[str, Any]:
        """An open file can't be pickled."""
        return vars(self) | {"_cursor": None}

    def require(self, *names: str | None) -> None:
        for name in names:
            if name in self._faults:
                raise JobError(f"data.source: {self._faults[name]}")

    def agree_on_order(self, names: Sequence[str]) -> bool:
        places = {name: place for place, name in enumerate(names)}
        orders = ([places[name] for name in order if name in places] for order in self._orders)
        return all(order == sorted(order) for order in orders)

    def class_names(self, column: str) -> list[str] | None:
        descriptions = (json.loads(metadata.get(b"huggingface", "{}")) for metadata in self._metadata)
        first, *others = (one.get("info", {}).get("features", {}).get(column, {}).get("names") for one in descriptions)
        if any(names != first for names in others):
            raise JobError(f"data.source: its files record different names for the classes of `{column}`.")
        return first

    def values_in(self, column: str) -> Iterable[Any]:
        for cells in self._table([column])[column].chunks:
            yield from python_values(cells if pa.types.is_nested(cells.type) else cells.unique())

    def whole_columns(self, names: Sequence[str]) -> Iterator[Any]:
        group_size = ceil(len(names) / COLUMN_GROUPS)
        for start in range(0, len(names), group_size):
            some_names = names[start : start + group_size]
            table = self._table(some_names)
            for name in some_names:
                yield table[name].to_pandas().rename(name)
            del table  # Before the next is read.
            pa.default_memory_pool().release_unused()

    def _table(self, names: Sequence[str]) -> pa.Table:
        self.require(*names)
        tables = []
        for group in self._groups:
            with _blaming(group.file):
                tables.append(pa.Table.from_batches(group.batches(len(self), set(names))))
        try:
            return pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowException as error:
            raise JobError(f"data.source: the files disagree on a column's type: {error}") from error

    def read(self, ids: Sequence[int]) -> list[Record]:
        records = []
        for position in ids:
            cursor = self._cursor
            if cursor is None or position not in cursor.positions:
                cursor = self._seek(position)
            records.append(cursor.records[position - cursor.positions.start])
        return records

    def file_of(self, position: int) -> File:
        """The file that has this row."""
        return self._group_of(position).file

    def _group_of(self, position: int) -> _RowGroup:
        if not 0 <= position < len(self):
            raise IndexError(f"There is no row {position}.")
        groups_begun = bisect_right(self._groups, position, key=lambda group: group.start)
        return self._groups[groups_begun - 1]

    def _seek(self, position: int) -> _Cursor:
        group = self._group_of(position)
        if group.packed is None:
            group.file.check()
        cursor = self._cursor
        if cursor is None or cursor.group is not group or position < cursor.positions.start:
            cursor = _Cursor(group)
        self._cursor = None  # A cursor that fails on its way is of no further use.
        with _blaming(group.file):
            cursor.advance_to(position)
        self._cursor = cursor
        return cursor


def _partition(path: PurePath) -> Record:
    """A folder named `label=3` gives that cell to the rows below it."""
    pairs = (folder.split("=", maxsplit=1) for folder in path.parent.parts if "=" in folder)
    return {unquote(name): None if cell == NULL_PARTITION else unquote(cell) for name, cell in pairs}


def _open(file: File, packed: bytes | None) -> pq.ParquetFile:
    with _blaming(file):
        stream = pa.BufferReader(packed) if packed else file.open()
        return pq.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False)


@contextmanager
def _blaming(file: File) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise JobError(f"data.source: {file.path} can't be read as Parquet: {error}") from error
