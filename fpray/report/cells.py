"""A query's values as people read them, in a terminal or on a page."""

import base64
import json
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from fpray.core.printable import printable

WIDEST_LIST = 60
INTERVALS = {
    ("_low", "_high"): "{:.{digits}f} [{:.{digits}f}, {:.{digits}f}]",
    ("_margin",): "{:.4g} ± {:.2g}",
    ("_sd",): "{:.4g} (sd {:.3g})",
}


def digits_for(values: Sequence[float], least: int) -> int:
    """Enough decimals that no value reads as 0 or 1 unless it is."""
    return next((d for d in range(least, 9) if all(v in (0, 1) or round(v, d) not in (0, 1) for v in values)), least)


def plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, Decimal):
        value = int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if value is None or isinstance(value, int | float | str) else str(value)


def with_intervals(columns: list[str], rows: list[list[Any]]) -> tuple[list[str], list[list[Any]]]:
    """`x` with `x_low` and `x_high`, `x_margin` or `x_sd` beside it reads better as one column."""
    for i in reversed(range(len(columns))):
        for suffixes, pattern in INTERVALS.items():
            span = slice(i, i + 1 + len(suffixes))
            if columns[span][1:] == [columns[i] + suffix for suffix in suffixes]:
                columns[span] = [columns[i]]
                for row in rows:
                    known = all(isinstance(value, float) for value in row[span])
                    row[span] = [pattern.format(*row[span], digits=digits_for(row[span][:1], 3)) if known else row[i]]
    return columns, rows


def cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.{digits_for([value], 4) if 0.5 < value < 1 else 4}g}" if abs(value) < 1000 else f"{value:.7g}"
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    if isinstance(value, list | tuple | dict):
        text = printable(json.dumps(plain(value), ensure_ascii=False))
        return (
            text if len(text) <= WIDEST_LIST else f"{text[:WIDEST_LIST].rpartition(' ')[0]} ... ({len(value):,} in all)"
        )
    return printable(str(value))


def is_number(value: Any) -> bool:
    return type(value) in (int, float, Decimal)


def tidy(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> tuple[list[str], list[list[Any]], list[str]]:
    """A named query's table without the columns that are empty throughout, and its conclusions as lines."""
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    filled = [c for c in columns if c != "conclusion" and (not records or any(r[c] is not None for r in records))]
    lines = [printable(f"{r['name']}: {r['conclusion']}") for r in records if r.get("conclusion")]
    return *with_intervals(filled, [[record[column] for column in filled] for record in records]), lines
