"""A table's rows by column name, from CSV, TSV, JSON Lines, Parquet or plain lines. Text files give only text."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fpray.core.errors import JobError
from fpray.core.work import Record
from fpray.inputs.files.file import File
from fpray.inputs.files.listing import find_files, of_split
from fpray.inputs.files.parquet import ParquetRows
from fpray.inputs.settings import Data

SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl", ".ndjson", ".txt")
TITLE_LINES = 10
"""The most lines that may stand above a header."""


class Records(NamedTuple):
    rows: ParquetRows | Sequence[Record]
    types: dict[str, Any]
    as_written: bool = False
    """Its cells are text, whatever they stand for."""
    semicolons: bool = False
    """Spreadsheets separate cells so where the comma is the decimal sign."""

    def read(self, ids: Sequence[int]) -> list[Record]:
        return self.rows.read(ids) if isinstance(self.rows, ParquetRows) else [self.rows[i] for i in ids]


def open_records(data: Data, folder: Path, expected: Sequence[str], default_split: str = "test") -> Records:
    """The header is the line that names the most `expected` columns. Plain lines go by the first of those."""
    found = {path: file for path, file in find_files(data.source, folder).items() if path.suffix.lower() in SUFFIXES}
    if len(suffixes := {path.suffix.lower() for path in found}) != 1:
        raise JobError(f"data.source: this job needs a table, in files of one type: {', '.join(SUFFIXES)}.")
    files, suffix = of_split(found, data, data.split or default_split), suffixes.pop()
    if suffix == ".parquet":
        rows = ParquetRows(files)
        records = Records(rows, {field.name: field.type for field in rows.schema})
    else:
        parts = [_read(file, suffix, [*expected, *(data.columns or {}).values()]) for file in files]
        held = [record for part, _ in parts for record in part]
        records = Records(
            held, {name: str for row in held for name in row}, True, all(sign == ";" for _, sign in parts)
        )
    if not len(records.rows):
        raise JobError(f"data.source: {data.source} has no rows.")
    return records


def as_text(value: Any, role: str | None = None) -> str | None:
    """With a `role`, it must be text and not a structure."""
    if isinstance(value, list | tuple | dict):
        if role:
            raise JobError(f"data.source: a {role} must be text, not {json.dumps(value, default=str)[:60]}.")
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    value = value.item() if hasattr(value, "item") else value
    # NaN is how pandas leaves a blank.
    return None if value is None or value != value else json.dumps(value) if isinstance(value, bool) else str(value)


def _read(file: File, suffix: str, expected: Sequence[str]) -> tuple[list[Record], str | None]:
    """The rows, and what separates their cells."""
    try:
        text = io.TextIOWrapper(io.BytesIO(file.read()), "utf-8-sig").read()
        if suffix == ".txt":
            return [{expected[0]: line} for line in text.rstrip("\n").split("\n") if text], None
        if suffix in (".jsonl", ".ndjson"):
            return list(_json_lines(text)), None
        skipped, delimiter = _header(text, {name.lower() for name in expected}, "\t" if suffix == ".tsv" else ",")
        return list(_delimited(text.split("\n", skipped)[-1], delimiter, skipped)), delimiter
    except UnicodeError as error:
        raise JobError(f"data.source: {file.path} is not UTF-8. Save it so. ({error})") from error
    except (OSError, ValueError) as error:
        raise JobError(f"data.source: {file.path}: {error}") from error


def _json_lines(text: str) -> Iterator[Record]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                # A number stays as it was written: 1.50 is not 1.5.
                record = json.loads(line, parse_int=str, parse_float=str)
                yield dict(record.items())
            except (ValueError, AttributeError):
                raise ValueError(f"line {number} is not one JSON object.") from None


def _header(text: str, expected: Collection[str], usual: str) -> tuple[int, str]:
    """The header's line, from 0, and its delimiter."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    blank = len(text) - len(text.lstrip("\n"))
    candidates = []
    for number, line in enumerate(text[blank:].split("\n", TITLE_LINES + 1)[: TITLE_LINES + 1], blank):
        try:
            delimiter = csv.Sniffer().sniff(line[:10_000], ",;\t").delimiter
        except csv.Error:  # A single column.
            delimiter = usual
        cells = [cell.strip().lower() for cell in next(csv.reader([line], delimiter=delimiter), [])]
        candidates.append((-len(set(cells) & set(expected)), not any(cells), number, delimiter))
    return min(candidates)[2:]


def _delimited(text: str, delimiter: str, skipped: int) -> Iterator[Record]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    try:
        header = [name.strip() for name in next(reader, [])]
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise ValueError(f"two columns are called `{twice[0]}`.")
        if header and all(re.fullmatch(r"-?[\d.,]+", name) for name in header) and header[:2] != ["0", "1"]:
            raise ValueError("its first line is all numbers. Put a line of column names above it.")
        # A blank row is no input. In a file of one column, "" is an empty prompt.
        for cells in (cells for cells in reader if "".join(cells).strip() or (cells == [""] and len(header) == 1)):
            if len(cells) != len(header):
                raise ValueError(
                    f"line {skipped + reader.line_num} has {len(cells)} cells and the header, line {skipped + 1}, "
                    f"has {len(header)}. A cell with a separator in it needs quotes."
                )
            if delimiter == "\t" and any("\t" in cell.partition("\n")[0] and "\n" in cell for cell in cells):
                raise csv.Error("a quoted cell seems to swallow the rows after it")
            yield {name: cell for name, cell in zip(header, cells, strict=True) if name}
    except csv.Error as error:
        raise ValueError(
            f"line {skipped + reader.line_num} has a stray or unclosed quote ({error}). "
            "Quote the cell; double its quotes."
        ) from None
