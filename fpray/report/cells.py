"""A query's values as people read them, in a terminal or on a page."""

import base64
import json
import math
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from fpray.core.printable import printable

MOST_DECIMALS = 8
INTERVAL_DECIMALS = 3
SIGNIFICANT_DIGITS = 4
LARGE_NUMBER = 1000
LARGE_NUMBER_DIGITS = 7
"""So that a number in the millions is still written without an exponent."""
LIST_CHARACTERS = 60

INTERVAL_PATTERNS = {
    ("_low", "_high"): "{:.{digits}f} [{:.{digits}f}, {:.{digits}f}]",
    ("_margin",): "{:.4g} ± {:.2g}",
    ("_sd",): "{:.4g} (sd {:.3g})",
}
"""How a value is written with the columns that follow it, by the suffixes of their names."""


def digits_for(values: Sequence[float], least: int) -> int:
    """Enough decimals, from `least` up, that no value reads as 0 or 1 unless it is."""
    others = [value for value in values if value not in (0, 1)]
    for digits in range(least, MOST_DECIMALS + 1):
        if all(round(value, digits) not in (0, 1) for value in others):
            return digits
    return least


def for_json(value: Any) -> Any:
    """A query's value in the types that JSON can hold. Bytes become base64, and what has no type there, text."""
    if isinstance(value, Decimal):
        is_whole = value.as_tuple().exponent == 0
        value = int(value) if is_whole else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {str(key): for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [for_json(item) for item in value]
    if value is None or isinstance(value, int | float | str):
        return value
    return str(value)


def is_number(value: Any) -> bool:
    """Is it aligned as a number? A boolean is not."""
    return type(value) in (int, float, Decimal)


def as_text(value: Any) -> str:
    """A query's value as one short line that is safe to print."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return _float_as_text(value)
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    if isinstance(value, list | tuple | dict):
        return _items_as_text(value)
    return printable(str(value))


def _float_as_text(value: float) -> str:
    digits = SIGNIFICANT_DIGITS
    if abs(value) >= LARGE_NUMBER:
        digits = LARGE_NUMBER_DIGITS
    elif value < 1 and round(value) == 1:  # With too few digits it would read as 1.
        digits = digits_for([value], SIGNIFICANT_DIGITS)
    return f"{value:.{digits}g}"


def _items_as_text(items: Collection[Any]) -> str:
    text = printable(json.dumps(for_json(items), ensure_ascii=False))
    if len(text) <= LIST_CHARACTERS:
        return text
    whole_words, _, _ = text[:LIST_CHARACTERS].rpartition(" ")
    return f"{whole_words} ... ({len(items):,} in all)"


def with_intervals(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> tuple[list[str], list[list[Any]]]:
    """The columns and rows, with each `x` and the `x_low` and `x_high`, `x_margin` or `x_sd` after it as one column."""
    names = list(columns)
    merged_rows = [list(row) for row in rows]
    # From the right, so that a merger moves no column that is still to come.
    for position in reversed(range(len(names))):
        for suffixes, pattern in INTERVAL_PATTERNS.items():
            name = names[position]
            span = slice(position, position + 1 + len(suffixes))
            if names[span] != [name, *(name + suffix for suffix in suffixes)]:
                continue
            names[span] = [name]
            for row in merged_rows:
                row[span] = [_interval(pattern, row[span])]
    return names, merged_rows


def _interval(pattern: str, values: Sequence[Any]) -> Any:
    """The first value with its interval as text, or that value alone if a number is missing."""
    estimate = values[0]
    if not all(isinstance(value, float) for value in values):
        return estimate
    return pattern.format(*values, digits=digits_for([estimate], INTERVAL_DECIMALS))


class Tidied(NamedTuple):
    """A named query's result, arranged for reading."""

    columns: list[str]
    rows: list[list[Any]]
    conclusions: list[str]
    """They are too long for a column, and go below the table."""


def tidy(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Tidied:
    """Leave out the columns that are empty throughout, merge the intervals, and set the conclusions apart."""
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    shown = [column for column in columns if column != "conclusion"]
    if records:
        shown = [column for column in shown if any(record[column] is not None for record in records)]

    shown_rows = []
    conclusions = []
    for record in records:
        shown_rows.append([record[column] for column in shown])
        if record.get("conclusion"):
            conclusions.append(printable(f"{record['name']}: {record['conclusion']}"))
    return Tidied(*with_intervals(shown, shown_rows), conclusions)
