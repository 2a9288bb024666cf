"""What each column of a table is, and so how a row of floats reaches a model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fpray.core.work import Failure, Record
from fpray.inputs.table.columns import Kind, Values


@dataclass(frozen=True)
class Layout:
    """What each column is. It is how rows reach a model."""

    names: tuple[str, ...]
    kinds: tuple[Kind, ...]
    categorical: tuple[bool, ...]
    texts: tuple[tuple[str, ...] | None, ...]
    """The categories of a column of text."""
    typical: Values = field(repr=False)
    """The median, which of whole numbers is one too, or of categories the mode."""
    spread: Values = field(repr=False)
    """The standard deviation, and zero for categories."""
    whole: tuple[int, ...] = ()
    """The columns in which the model takes no gap."""

    def decode(self, row: Values) -> Values | Failure:
        if gaps := [self.names[column] for column in self.whole if np.isnan(row[column])]:
            return Failure(f"`{gaps[0]}` is missing, and the model takes no gap there")
        return Failure("the row has an infinite value") if np.isinf(row).any() else row

    def frame(self, rows: Values) -> Any:
        """With the types that the data had."""
        columns = {}
        for name, kind, texts, values in zip(self.names, self.kinds, self.texts, rows.T, strict=True):
            if texts:
                columns[name] = pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), texts)
            else:  # A gap, or a perturbation, leaves them floats.
                columns[name] = values.astype(kind) if (values == values.round()).all() else values
        return pd.DataFrame(columns)

    def value(self, column: int, number: float) -> str | float | None:
        kinds = self.texts[column]
        return None if np.isnan(number) else float(number) if kinds is None else kinds[int(number)]

    def record(self, row: Values) -> Record:
        return {name: self.value(column, row[column]) for column, name in enumerate(self.names)}

    def phrase(self, column: int, number: float, relation: str = "=") -> str:
        value = self.value(column, number)
        text = "missing" if value is None else f"{value:.10g}" if isinstance(value, float) else value
        return f"{self.names[column]} {relation} {text}"
