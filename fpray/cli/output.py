"""Results on standard output: a table to read, CSV for a spreadsheet, JSON for a program."""

import base64
import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from enum import StrEnum
from typing import Any

from rich.cells import cell_len

from fpray.text import printable

WIDEST_LIST = 60
INTERVALS = {
    ("_low", "_high"): "{:.3f} [{:.3f}, {:.3f}]",
    ("_margin",): "{:.4g} ± {:.2g}",
    ("_sd",): "{:.4g} (sd {:.3g})",
}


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


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, Decimal):
        value = int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, int | float | str) else str(value)


def _json(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    names = [f"{name}_{n}" if (n := columns[:i].count(name)) else name for i, name in enumerate(columns)]
    sys.stdout.write("[")
    for i, row in enumerate(rows):
        sys.stdout.write(",\n" * bool(i) + json.dumps(dict(zip(names, _plain(row), strict=True))))
    sys.stdout.write("]\n")


def _csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    def cell(value: Any) -> Any:
        # A spreadsheet would run such text as a formula. A signed number is harmless.
        if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) and not re.fullmatch(r"[+-][\d.]+", value):
            return f"'{value}"
        return json.dumps(_plain(value)) if isinstance(value, bool | list | tuple | dict) else _plain(value)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(cell, columns))
    writer.writerows(map(cell, row) for row in rows)


def _tidy_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    filled = [c for c in columns if c != "conclusion" and (not records or any(r[c] is not None for r in records))]
    _table(filled, [[record[column] for column in filled] for record in records])
    if lines := [printable(f"{r['name']}: {r['conclusion']}") for r in records if r.get("conclusion")]:
        print("", *lines, sep="\n")


def _table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """As wide as it has to be: a number is never cut short to fit."""
    columns, rows = _with_intervals(list(columns), [list(row) for row in rows])
    numeric = [
        all(row[i] is None or type(row[i]) in (int, float, Decimal) for row in rows) for i in range(len(columns))
    ]
    lines = [[printable(name) for name in columns], *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        gaps = (" " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True))
        cells = (gap + text if right else text + gap for text, gap, right in zip(line, gaps, numeric, strict=True))
        print("  ".join(cells).rstrip())


def _with_intervals(columns: list[str], rows: list[list[Any]]) -> tuple[list[str], list[list[Any]]]:
    """`x` with `x_low` and `x_high`, `x_margin` or `x_sd` beside it reads better as one column."""
    for i in reversed(range(len(columns))):
        for suffixes, pattern in INTERVALS.items():
            span = slice(i, i + 1 + len(suffixes))
            if columns[span][1:] == [columns[i] + suffix for suffix in suffixes]:
                columns[span] = [columns[i]]
                for row in rows:
                    known = all(isinstance(value, float) for value in row[span])
                    row[span] = [pattern.format(*row[span]) if known else row[i]]
    return columns, rows


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.7g}"
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    if isinstance(value, list | tuple | dict):
        text = printable(json.dumps(_plain(value), ensure_ascii=False))
        return (
            text if len(text) <= WIDEST_LIST else f"{text[:WIDEST_LIST].rpartition(' ')[0]} ... ({len(value):,} in all)"
        )
    return printable(str(value))
