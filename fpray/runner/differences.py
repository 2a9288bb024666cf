"""How the rows that a run has stored of one input differ from those of its replay."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fpray.core.rows import Row
from fpray.core.work import Record
from fpray.recursion.rows import StepRow, TraceRow

RELATIVE_ROUNDING = 1e-2
ABSOLUTE_ROUNDING = 1e-3
LONGEST_VALUE_SHOWN = 60
COMPLETE_TABLES = (TraceRow.table, StepRow.table)
"""Those in which the replay may have no more rows than are stored."""


def first_difference(row_type: type[Row], stored: Sequence[Record], replayed: Sequence[Record]) -> str | None:
    """The first stored value of this table that the replay doesn't give, in words. None if there is none."""
    key = row_type.replayed_by
    assert key is not None
    replayed_by_key = {row[key]: row for row in replayed}
    for row in stored:
        place = "" if key == "input_id" else f"{key} {row[key]}: "
        twin = replayed_by_key.get(row[key])
        if twin is None:
            return f"{place}the replay has no such row in {row_type.table}"
        compared = (row.keys() & twin.keys()) - set(row_type.left_out_of(twin))
        for column in (*row_type.state, *row):
            if column in compared and not _agree(row[column], twin[column]):
                return f"{place}{column} {_contrast(row[column], twin[column])}"
    if row_type.table in COMPLETE_TABLES and len(stored) != len(replayed):
        return f"{len(stored)} rows are stored in {row_type.table}, and the replay has {len(replayed)}"
    return None


def _agree(stored: Any, replayed: Any) -> bool:
    """Floats, and lists of them, may differ by rounding. All else must be equal."""
    # Where experiments' data disagree on a column's type, it is stored as text.
    if stored == replayed or str(stored) == str(replayed):
        return True
    stored_items = stored if isinstance(stored, list) else [stored]
    replayed_items = replayed if isinstance(replayed, list) else [replayed]
    are_floats = all(isinstance(item, float) for item in (*stored_items, *replayed_items))
    if not are_floats or len(stored_items) != len(replayed_items):
        return False
    # The items of a vector round in proportion to the largest.
    largest = float(np.nan_to_num(np.abs(replayed_items), posinf=0).max())
    tolerance = ABSOLUTE_ROUNDING + RELATIVE_ROUNDING * largest
    return np.allclose(stored_items, replayed_items, rtol=0, atol=tolerance, equal_nan=True)


def _contrast(stored: Any, replayed: Any) -> str:
    if isinstance(stored, list) and isinstance(replayed, list) and len(stored) == len(replayed):
        differing = [one for one, other in zip(stored, replayed, strict=True) if one != other]
        return f"differs from the replay's in {len(differing)} of {len(replayed):,} places"
    return f"is stored as {str(stored)[:LONGEST_VALUE_SHOWN]}, and replays as {str(replayed)[:LONGEST_VALUE_SHOWN]}"
