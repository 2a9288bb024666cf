"""Texts as a caller holds them: a string, a list, a column, or a table with one column of text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fpray.core.errors import JobError
from fpray.inputs.labelled import LABEL_COLUMNS

if TYPE_CHECKING:
    import pandas as pd

NO_PAIRS = "fpray can't explain a pair of sentences, as the model would get only one of them"


class HeldTexts(NamedTuple):
    """One text for each input, which is None where it is missing."""

    texts: list[Any]
    labels: list[Any] | None = None
    """Those of a table's own column of labels."""


def texts_in(held: Any) -> HeldTexts:
    """The texts in what a caller gave. Anything that may be a pair of sentences is refused."""
    import pandas as pd

    if isinstance(held, str):
        return HeldTexts([held])
    if isinstance(held, tuple) and len(held) == 2:
        raise JobError(f"inputs: a tuple of two may be a pair, and {NO_PAIRS}. Give separate texts as a list.")
    if hasattr(held, "to_pandas"):  # The tables and columns of Arrow, polars and datasets.
        held = held.to_pandas()
    if isinstance(held, Mapping):
        held = pd.DataFrame({name: pd.Series(cells).reset_index(drop=True) for name, cells in held.items()})
    if isinstance(held, pd.DataFrame):
        return _of_table(held)

    texts = _cells(held) if isinstance(held, pd.Series) else list(held)
    for number, text in enumerate(texts):
        if _is_several(text):
            raise JobError(
                f"inputs: input {number} is a {type(text).__name__}, and {NO_PAIRS}. Give one string for each input."
            )
    return HeldTexts(texts)


def _of_table(table: "pd.DataFrame") -> HeldTexts:
    columns = [(name, _cells(column)) for name, column in table.items()]
    by_lower_name = {str(name).lower(): cells for name, cells in columns}
    label_name = next((name for name in LABEL_COLUMNS if name in by_lower_name), None)
    of_text = [
        (name, cells)
        for name, cells in columns
        if str(name).lower() != label_name and any(isinstance(cell, str) for cell in cells)
    ]
    if not of_text:
        names = ", ".join(map(str, table.columns))
        raise JobError(f"inputs: the model takes text, and no column has a string for each input: {names}.")
    if len(of_text) > 1:
        names = ", ".join(f"`{name}`" for name, _ in of_text)
        raise JobError(
            f"inputs: the columns {names} all hold text, and {NO_PAIRS}. "
            "If just one is the model's input, give that column alone, as `inputs[NAME]`."
        )
    ((_, cells),) = of_text
    return HeldTexts(texts_in(cells).texts, by_lower_name[label_name] if label_name else None)


def _cells(column: "pd.Series") -> list[Any]:
    """With None for each of pandas's kinds of gap."""
    return column.astype(object).where(column.notna(), None).tolist()


def _is_several(cell: Any) -> bool:
    return isinstance(cell, list | tuple | Mapping | np.ndarray)
