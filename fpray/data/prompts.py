"""Prompts, with optional answers, from CSV, TSV, JSON Lines, Parquet or plain lines. All of it stays text."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fpray.data.file import File
from fpray.data.listing import find_files, of_split
from fpray.data.parquet import ParquetRows
from fpray.data.settings import Data
from fpray.data.source import Source, find_column, need_column
from fpray.errors import JobError
from fpray.work import Record, Row

ROLES = ("prompt", "answer", "category")


class Prompts(Source):
    def __init__(self, records: ParquetRows | Sequence[Record], types: dict[str, Any], renamed: dict[str, str]) -> None:
        self.records, names = records, list(types)
        self.prompt = need_column("prompt", names, renamed, "prompts")
        self.roles = {role: find_column(role, names, renamed, f"{role}s") for role in ROLES[1:]}
        others = [name for name in names if name not in (self.prompt, *self.roles.values())]
        self.others = {f"data_{name}" if name in (*ROLES, "label") else name: name for name in others}
        self.columns = dict.fromkeys(self.roles, str) | {name: types[own] for name, own in self.others.items()}

    def __len__(self) -> int:
        return len(self.records)

    def read(self, ids: Sequence[int]) -> list[Row]:
        records = self.records.read(ids) if isinstance(self.records, ParquetRows) else [self.records[i] for i in ids]
        return [self._row(*pair) for pair in zip(ids, records, strict=True)]

    def _row(self, position: int, record: Record) -> Row:
        columns = {role: (_text(record.get(own or ""), role) or "").strip() or None for role, own in self.roles.items()}
        for name, own in self.others.items():
            columns[name] = _text(record.get(own)) if self.columns[name] is str else record[own]
        return Row(position, _text(record.get(self.prompt), "prompt"), columns)


def _text(value: Any, role: str | None = None) -> str | None:
    if isinstance(value, list | tuple | dict):
        if role:
            raise JobError(f"data.source: a {role} must be text, not {json.dumps(value, default=str)[:60]}.")
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    value = value.item() if hasattr(value, "item") else value
    # NaN is how pandas leaves a blank.
    return None if value is None or value != value else json.dumps(value) if isinstance(value, bool) else str(value)


def open_prompts(data: Data, folder: Path, default_split: str = "test") -> Prompts:
    renamed = data.columns or {}
    if unknown := sorted(renamed.keys() - set(ROLES)):
        raise JobError(f"data.columns: `{unknown[0]}` is not ours. Write `{{prompt: YOURS, answer: YOURS}}`.")
    found = {
        p: file for p, file in find_files(data.source, folder).items() if p.suffix.lower() in (".parquet", *READERS)
    }
    if len(suffixes := {path.suffix.lower() for path in found}) != 1:
        raise JobError(f"data.source: give prompts in files of one type: .parquet, {', '.join(READERS)}.")
    files, suffix = of_split(found, data, data.split or default_split), suffixes.pop()
    if suffix == ".parquet":
        rows = ParquetRows(files)
        source = Prompts(rows, {field.name: field.type for field in rows.schema}, renamed)
    else:
        records = [record for file in files for record in _read(file, suffix)]
        source = Prompts(records, {name: str for record in records for name in record} or {"prompt": str}, renamed)
    if not len(source):
        raise JobError(f"data.source: {data.source} has no rows.")
    return source


def _read(file: File, suffix: str) -> list[Record]:
    try:
        return list(READERS[suffix](io.TextIOWrapper(io.BytesIO(file.read()), "utf-8-sig").read()))
    except UnicodeError as error:
        raise JobError(f"data.source: {file.path} is not UTF-8. Save it so. ({error})") from error
    except (OSError, ValueError) as error:
        raise JobError(f"data.source: {file.path}: {error}") from error


def _lines(text: str) -> Iterator[Record]:
    return ({"prompt": line} for line in text.rstrip("\n").split("\n") if text)


def _json_lines(text: str) -> Iterator[Record]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                # A number stays as it was written: 1.50 is not 1.5.
                record = json.loads(line, parse_int=str, parse_float=str)
                yield dict(record.items())
            except (ValueError, AttributeError):
                raise ValueError(f"line {number} is not one JSON object.") from None


def _delimited(text: str, usual: str = ",") -> Iterator[Record]:
    text = text.lstrip("\n")
    try:
        delimiter = csv.Sniffer().sniff(text.partition("\n")[0], ",;\t").delimiter
    except csv.Error:  # A single column.
        delimiter = usual
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    try:
        header = [name.strip() for name in next(reader, [])]
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise ValueError(f"two columns are called `{twice[0]}`.")
        # A blank row is no input. In a file of one column, "" is an empty prompt.
        for cells in (cells for cells in reader if "".join(cells).strip() or (cells == [""] and len(header) == 1)):
            if len(cells) != len(header):
                raise ValueError(
                    f"line {reader.line_num} has {len(cells)} cells and the header {len(header)}. "
                    "The header must come first, and a cell with a separator in it needs quotes."
                )
            yield {name: cell for name, cell in zip(header, cells, strict=True) if name}
    except csv.Error as error:
        raise ValueError(
            f"line {reader.line_num} has a stray or unclosed quote ({error}). Quote the cell; double its quotes."
        ) from None


READERS: dict[str, Callable[[str], Iterator[Record]]] = {
    ".csv": _delimited,
    ".tsv": partial(_delimited, usual="\t"),
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".txt": _lines,
}
