"""The cells of a user's table, whatever their type, as Python's values and as text."""

import json
import re
from typing import Any

import pyarrow as pa

from fpray.core.errors import JobError

STRUCTURES = (list, tuple, dict)
MOST_CHARACTERS_IN_MESSAGE = 60
HALF_OF_A_SURROGATE_PAIR = re.compile("[\ud800-\udfff]")
STORABLE_TYPE = re.compile(
    r"null|bool|u?int\d+|float|double|(large_)?(string|binary)|(fixed_size_binary|date|time|decimal128|duration).*"
)
"""The names of the plain types that a run's Parquet and DuckDB both take as they are."""


def passed_on_type(arrow_type: pa.DataType) -> pa.DataType | type[str]:
    """The type under which a column goes into the results. With `str`, its cells are written as text."""
    if arrow_type == pa.float16():
        return pa.float32()
    return arrow_type if _is_storable(arrow_type) else str


def _is_storable(arrow_type: pa.DataType) -> bool:
    if pa.types.is_dictionary(arrow_type):
        return _is_storable(arrow_type.value_type)
    if not pa.types.is_nested(arrow_type):
        return STORABLE_TYPE.fullmatch(str(arrow_type)) is not None
    fields = [arrow_type.field(number) for number in range(arrow_type.num_fields)]
    have_own_names = len({field.name.lower() for field in fields}) == len(fields)
    return have_own_names and all(_is_storable(field.type) for field in fields)


def python_values(cells: pa.Array) -> list[Any]:
    """None stands for a cell that Python has no value for, such as a date after the year 9999."""
    try:
        return cells.to_pylist()
    except (OverflowError, ValueError, pa.ArrowException):
        return [None] if len(cells) == 1 else [python_values(cells[row : row + 1])[0] for row in range(len(cells))]


def as_text(cell: Any) -> str | None:
    """Writes a cell as text, and a list or a mapping as JSON. A blank cell gives None."""
    if hasattr(cell, "tolist"):  # A scalar or an array of NumPy.
        cell = cell.tolist()
    if isinstance(cell, STRUCTURES):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    is_nan = cell != cell  # That is how pandas leaves a blank.
    if cell is None or is_nan:
        return None
    if isinstance(cell, bool):
        return json.dumps(cell)
    return str(cell)


def as_plain_text(cell: Any, noun: str) -> str | None:
    """Does as `as_text`, but refuses a list or a mapping. `noun` is what the refusal calls the cell."""
    if isinstance(cell, STRUCTURES):
        excerpt = json.dumps(cell, default=str)[:MOST_CHARACTERS_IN_MESSAGE]
        raise JobError(f"data.source: a {noun} must be text, not {excerpt}.")
    return as_text(cell)


def storable(text: str | None) -> str | None:
    """The text with whatever UTF-8 can't hold spelt out."""
    if text is None:
        return None
    return text.encode(errors="backslashreplace").decode()
