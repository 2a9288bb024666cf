"""One cell of a user's table, whatever its type, as text."""

import json
from typing import Any

from fpray.core.errors import JobError

STRUCTURES = (list, tuple, dict)
MOST_CHARACTERS_IN_MESSAGE = 60


def as_text(cell: Any) -> str | None:
    """Writes a cell as text, and a list or a mapping as JSON. A blank cell gives None."""
    if hasattr(cell, "tolist"):  # A scalar or an array of NumPy.
        cell = cell.tolist()
    if isinstance(cell, STRUCTURES):
        return json.dumps(cell, ensure_ascii=False)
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
