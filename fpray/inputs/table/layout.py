"""What each column of a table is, and so what the floats of a row stand for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fpray.core.work import Record
from fpray.inputs.table.columns import Column, Kind, Values

MISSING_CATEGORY = -1
"""The code that pandas gives a gap among categories."""


@dataclass(frozen=True)
class Layout:
    """One item in each field for each column. An estimator's fingerprint covers the fields, names and all."""

    names: tuple[str, ...]
    kinds: tuple[Kind, ...]
    categorical: tuple[bool, ...]
    texts: tuple[tuple[str, ...] | None, ...]
    """The categories of a column of text. A row holds a category's position among them."""
    typical: Values
    """The median, which of whole numbers is one too, or of categories the mode."""
    spread: Values
    """The standard deviation, and zero for categories."""

    @classmethod
    def of(cls, names: tuple[str, ...], columns: Sequence[Column], listed: Collection[str]) -> Self:
        """`listed` are the names in `model.categorical`."""
        categorical = tuple(
            name in listed or column.kind in ("bool", "text") for name, column in zip(names, columns, strict=True)
        )
        typical = []
        spread = []
        for column, is_categorical in zip(columns, categorical, strict=True):
            finite = pd.Series(column.values, dtype=float, copy=False).replace([np.inf, -np.inf], np.nan)
            if is_categorical:
                typical.append(finite.mode().min())
            else:
                typical.append(finite.quantile(interpolation="lower") if column.kind == "int" else finite.median())
            spread.append(0.0 if is_categorical else finite.std(ddof=0))
        kinds = tuple(column.kind for column in columns)
        texts = tuple(column.texts for column in columns)
        return cls(names, kinds, categorical, texts, np.array(typical), np.array(spread))

    @property
    def identity(self) -> str:
        """It is hashed into experiments' ids, so its wording must never change."""
        described = f"names={self.names!r}, kinds={self.kinds!r}, categorical={self.categorical!r}"
        return f"Layout({described}, texts={self.texts!r}, whole=())"

    def frame(self, rows: Values) -> pd.DataFrame:
        """The rows with the types that the data had."""
        columns = {}
        for name, kind, texts, values in zip(self.names, self.kinds, self.texts, rows.T, strict=True):
            if texts:
                codes = np.nan_to_num(values, nan=MISSING_CATEGORY).astype(int)
                columns[name] = pd.Categorical.from_codes(codes, texts)
            elif (values == values.round()).all():
                columns[name] = values.astype(kind)
            else:  # A gap, or a perturbation, leaves them floats.
                columns[name] = values
        return pd.DataFrame(columns)

    def value(self, column: int, number: float) -> str | float | None:
        """What a number stands for in a column: itself, a category, or None for a gap."""
        if np.isnan(number):
            return None
        texts = self.texts[column]
        return float(number) if texts is None else texts[int(number)]

    def record(self, row: Values) -> Record:
        """A row's values by column name."""
        return {name: self.value(column, row[column]) for column, name in enumerate(self.names)}

    def phrase(self, column: int, number: float, relation: str = "=") -> str:
        """A condition on one column in words, such as `island = Biscoe`."""
        value = self.value(column, number)
        if value is None:
            value = "missing"
        elif isinstance(value, float):
            value = f"{value:.10g}"
        return f"{self.names[column]} {relation} {value}"

    def phrases(self, row: Values) -> list[str]:
        """Each of a row's values in words."""
        return [self.phrase(column, number) for column, number in enumerate(row)]
