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
from fpray.report import cells


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def write(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], form: Format = Format.TABLE, tidy: bool = False
) -> None:
    """A `tidy` table leaves out the columns that are empty throughout, and has its conclusions below it."""
    {Format.TABLE: _tidy_table if tidy else _table, Format.CSV: _csv, Format.JSON: _json}[form](columns, rows)


def write_records(records: Sequence[dict[str, Any]], form: Format) -> None:
    write(list(records[0]), [list(record.values()) for record in records], form)


def _json(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    names = [f"{name}_{n}" if (n := columns[:i].count(name)) else name for i, name in enumerate(columns)]
    sys.stdout.write("[")
    for i, row in enumerate(rows):
        sys.stdout.write(",\n" * bool(i) + json.dumps(dict(zip(names, cells.plain(row), strict=True))))
    sys.stdout.write("]\n")


def _csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    def cell(value: Any) -> Any:
        # A spreadsheet would run such text as a formula. A signed number is harmless.
        if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) and not re.fullmatch(r"[+-][\d.]+", value):
            return f"'{value}"
        return json.dumps(cells.plain(value)) if isinstance(value, bool | list | tuple | dict) else cells.plain(value)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(cell, columns))
    writer.writerows(map(cell, row) for row in rows)


def _table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """As wide as it has to be: a number is never cut short to fit."""
    columns, rows = cells.with_intervals(list(columns), [list(row) for row in rows])
    numeric = [all(row[i] is None or cells.is_number(row[i]) for row in rows) for i in range(len(columns))]
    lines = [[printable(name) for name in columns], *([cells.cell(value) for value in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        gaps = (" " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True))
        padded = (gap + text if right else text + gap for text, gap, right in zip(line, gaps, numeric, strict=True))
        print("  ".join(padded).rstrip())


def _tidy_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    filled, kept, conclusions = cells.tidy(columns, list(rows))
    _table(filled, kept)
    if conclusions:
        print("", *conclusions, sep="\n")
