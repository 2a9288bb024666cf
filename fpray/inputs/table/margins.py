"""Rows that a spreadsheet has at its margins, and that are no inputs: totals, and notes below the table."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fpray.core.errors import JobError
from fpray.inputs.table.columns import Column

ROUNDING = 1e-3
FEWEST_TERMS = 3
FEWEST_TERMS_IN_ALL = 12
"""Over all its columns. A row can be the sum of fewer numbers by chance."""
MOST_ROWS_AT_A_TIME = 100_000


def refuse_rows_of_no_data(columns: Sequence[Column]) -> None:
    """Totals would be explained like an input, and would distort every spread."""
    n_rows = len(columns[0].values)
    if len(columns) > 1 and all(np.isnan(column.values[-1]) for column in columns):
        raise JobError(f"data.source: the last row, input {n_rows - 1}, has none of the model's columns. Delete it.")

    numbers = [column.values for column in columns if column.kind in ("int", "float")]
    terms_by_row: dict[int, list[int]] = {}
    for values in numbers:
        for row, n_terms in _sums_in(values).items():
            terms_by_row.setdefault(row, []).append(n_terms)
    for row, terms in sorted(terms_by_row.items()):
        n_filled = sum(not np.isnan(values[row]) for values in numbers)
        if len(terms) > n_filled / 2 and sum(terms) >= FEWEST_TERMS_IN_ALL:
            raise JobError(f"data.source: input {row} holds the totals of other rows. Delete every such row.")


def _sums_in(values: NDArray[np.floating]) -> dict[int, int]:
    """The rows that hold the sum of all above them, or as the first of all below, with the number of its terms."""
    found = {}
    total = 0.0
    n_terms = 0
    for start in range(0, len(values), MOST_ROWS_AT_A_TIME):
        some = np.nan_to_num(values[start : start + MOST_ROWS_AT_A_TIME].astype(float), posinf=0, neginf=0)
        totals_above = total + some.cumsum() - some
        terms_above = n_terms + (some != 0).cumsum() - 1
        are_sums = (some != 0) & np.isclose(some, totals_above, ROUNDING, atol=0) & (terms_above >= FEWEST_TERMS)
        for place in np.flatnonzero(are_sums).tolist():
            if _stands_out(values, start + place):
                found[start + place] = int(terms_above[place])
        total += some.sum()
        n_terms += int(np.count_nonzero(some))

    first_is_sum = np.isclose(values[0], total - values[0], ROUNDING, atol=0)
    if first_is_sum and abs(values[0]) > np.nanmax(abs(values[1:]), initial=0):
        found[0] = n_terms - 1
    return {row: n_terms for row, n_terms in found.items() if n_terms >= FEWEST_TERMS}


def _stands_out(values: NDArray[np.floating], row: int) -> bool:
    """Numbers of both signs come back to any small sum again and again."""
    return bool(abs(values[row]) > np.nanmax(abs(values[:row])))
