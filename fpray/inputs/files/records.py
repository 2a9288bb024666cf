"""A table's rows by column name, from CSV, TSV, JSON Lines, Parquet or plain lines. Text files give only text."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fpray.core.errors import JobError
from fpray.core.work import Columns, Record
from fpray.inputs.files.delimited import delimited_records, find_header
from fpray.inputs.files.file import File
from fpray.inputs.files.listing import find_files
from fpray.inputs.files.parquet import ParquetRows
from fpray.inputs.files.splits import files_of_split
from fpray.inputs.settings import Data

TABLE_SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl", ".ndjson", ".txt")


@dataclass(frozen=True)
class Records:
    """The rows of a user's table, whether they are streamed from Parquet or held in memory."""

    rows: ParquetRows | Sequence[Record]
    types: Columns
    as_written: bool = False
    """Its cells are text, whatever they stand for."""
    semicolons: bool = False
    """Semicolons separate its cells. Spreadsheets write them where the comma is the decimal sign."""

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, ids: Sequence[int]) -> list[Record]:
        """Gives the records at these positions."""
        if isinstance(self.rows, ParquetRows):
            return self.rows.read(ids)
        return [self.rows[position] for position in ids]

    def values_in(self, column: str) -> Iterable[Any]:
        """Gives each value of a column at least once, without reading the other columns."""
        if isinstance(self.rows, ParquetRows):
            return self.rows.distinct(column)
        return (record.get(column) for record in self.rows)


class _TextFile(NamedTuple):
    records: list[Record]
    delimiter: str | None = None


def open_records(data: Data, folder: Path, expected_columns: Sequence[str], default_split: str = "test") -> Records:
    """Opens the table that a job's `data` names.

    A CSV file's header is the line that names the most `expected_columns`. A .txt file's lines are the first of them.
    """
    files = find_files(data.source, folder)
    tables = {path: file for path, file in files.items() if path.suffix.lower() in TABLE_SUFFIXES}
    suffixes = {path.suffix.lower() for path in tables}
    if len(suffixes) != 1:
        raise JobError(f"data.source: this job needs a table, in files of one type: {', '.join(TABLE_SUFFIXES)}.")
    suffix = suffixes.pop()

    chosen_files = files_of_split(tables, data, default_split)
    if suffix == ".parquet":
        records = _parquet_records(chosen_files)
    else:
        renamed = data.columns or {}
        records = _text_records(chosen_files, suffix, [*expected_columns, *renamed.values()])
    if len(records) == 0:
        raise JobError(f"data.source: {data.source} has no rows.")
    return records


def _parquet_records(files: list[File]) -> Records:
    rows = ParquetRows(files)
    return Records(rows, types={field.name: field.type for field in rows.schema})


def _text_records(files: list[File], suffix: str, expected_columns: Sequence[str]) -> Records:
    text_files = [_read(file, suffix, expected_columns) for file in files]
    rows = [record for text_file in text_files for record in text_file.records]
    types = {name: str for record in rows for name in record}
    semicolons = all(text_file.delimiter == ";" for text_file in text_files)
    return Records(rows, types, as_written=True, semicolons=semicolons)


def _read(file: File, suffix: str, expected_columns: Sequence[str]) -> _TextFile:
    try:
        # This drops a byte order mark, and makes every kind of line ending a "\n".
        text = io.TextIOWrapper(io.BytesIO(file.read()), "utf-8-sig").read()
        return _parse(text, suffix, expected_columns)
    except UnicodeError as error:
        raise JobError(f"data.source: {file.path} is not UTF-8. Save it so. ({error})") from error
    except (OSError, ValueError) as error:
        raise JobError(f"data.source: {file.path}: {error}") from error


def _parse(text: str, suffix: str, expected_columns: Sequence[str]) -> _TextFile:
    if suffix == ".txt":
        lines = text.rstrip("\n").split("\n") if text else []
        return _TextFile([{expected_columns[0]: line} for line in lines])
    if suffix in (".jsonl", ".ndjson"):
        return _TextFile(list(_json_lines(text)))
    usual_delimiter = "\t" if suffix == ".tsv" else ","
    header = find_header(text, expected_columns, usual_delimiter)
    return _TextFile(list(delimited_records(text, header)), header.delimiter)


def _json_lines(text: str) -> Iterator[Record]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            # A number stays as it was written: 1.50 is not 1.5.
            record = json.loads(line, parse_int=str, parse_float=str)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise ValueError(f"line {number} is not one JSON object.")
        yield record
