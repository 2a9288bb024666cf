"""Results on standard output: a table to read, CSV for a spreadsheet, JSON for a program."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

from rich.cells import cell_len

from fpray.core.printable import printable
from fpray.core.work import Record
from fpray.report import cells

Rows = Iterable[Sequence[Any]]
"""A query's values. They are written as they come, except in a table, which has to measure them all first."""

FORMULA_START = re.compile(r"\s*[=+@-]|[\t\r]")
SIGNED_NUMBER = re.compile(r"[+-][\d.]+")
COLUMN_GAP = "  "


class Format(StrEnum):
    """The choices of `--format`."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def write(columns: Sequence[str], rows: Rows, form: Format = Format.TABLE, tidy: bool = False) -> None:
    """Print the rows. A `tidy` table has no column that is empty throughout, and has its conclusions below it."""
    if form == Format.JSON:
        _write_json(columns, rows)
    elif form == Format.CSV:
        _write_csv(columns, rows)
    elif tidy:
        _write_tidy_table(columns, rows)
    else:
        _write_table(columns, rows)


def write_records(records: Sequence[Record], form: Format) -> None:
    """Print one or more records, which all have the same keys in the same order."""
    columns = list(records[0])
    rows = [list(record.values()) for record in records]
    write(columns, rows, form)


def _write_json(columns: Sequence[str], rows: Rows) -> None:
    keys = _numbered_if_repeated(columns)
    sys.stdout.write("[")
    separator = ""
    for row in rows:
        record = dict(zip(keys, cells.for_json(row), strict=True))
        sys.stdout.write(separator + json.dumps(record))
        separator = ",\n"
    sys.stdout.write("]\n")


def _numbered_if_repeated(columns: Sequence[str]) -> list[str]:
    """A query may give two columns one name, and an object would keep only the last."""
    keys = []
    for position, name in enumerate(columns):
        repeats = columns[:position].count(name)
        keys.append(f"{name}_{repeats}" if repeats else name)
    return keys


def _write_csv(columns: Sequence[str], rows: Rows) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_for_csv, columns))
    for row in rows:
        writer.writerow(map(_for_csv, row))


def _for_csv(value: Any) -> Any:
    # A spreadsheet would run such text as a formula. A signed number is harmless.
    if isinstance(value, str) and FORMULA_START.match(value) and not SIGNED_NUMBER.fullmatch(value):
        return f"'{value}"
    if isinstance(value, bool | list | tuple | dict):
        return json.dumps(cells.for_json(value))
    return cells.for_json(value)


def _write_tidy_table(columns: Sequence[str], rows: Rows) -> None:
    table = cells.tidy(columns, rows)
    _write_table(table.columns, table.rows)
    if table.conclusions:
        print()
        print("\n".join(table.conclusions))


def _write_table(columns: Sequence[str], rows: Rows) -> None:
    print("\n".join(table_lines(columns, rows)))


def table_lines(columns: Sequence[str], rows: Rows) -> list[str]:
    """The table is as wide as it has to be: a number is never cut short to fit."""
    names, merged_rows = cells.with_intervals(columns, rows)
    laid_out = []
    for position, name in enumerate(names):
        values = [row[position] for row in merged_rows]
        laid_out.append(_column_lines(name, values))
    return [COLUMN_GAP.join(line).rstrip() for line in zip(*laid_out, strict=True)]


def _column_lines(name: str, values: Sequence[Any]) -> list[str]:
    """A column's heading, a rule and its values, all padded to one width. Numbers are aligned to the right."""
    heading = printable(name)
    texts = [cells.as_text(value) for value in values]
    width = max(map(cell_len, [heading, *texts]))
    is_numeric = all(value is None or cells.is_number(value) for value in values)

    lines = []
    for text in [heading, "-" * width, *texts]:
        # Not by `len`, as some characters take two cells of a terminal.
        free_cells = width - cell_len(text)
        padding = " " * free_cells
        lines.append(padding + text if is_numeric else text + padding)
    return lines
