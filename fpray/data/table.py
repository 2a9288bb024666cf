"""Named columns as one array of floats, with all that is needed to hand them to a model as they were."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fpray.data.columns import Kind, Values, typed, written
from fpray.data.labelled import LABELS, Labelled
from fpray.data.memory import as_array, each_label
from fpray.data.records import Records, as_text, open_records
from fpray.data.settings import Data, renamed_columns
from fpray.data.source import find_column
from fpray.errors import JobError, nearest
from fpray.work import Failure, Record, Row


class Expected(NamedTuple):
    """What the model and its settings say of the table."""

    columns: Sequence[str] | None = None
    categorical: Sequence[str] = ()
    categories: Mapping[str, Sequence[str]] = {}
    classes: Sequence[str] | None = None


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


class Table(Labelled):
    def __init__(self, records: Records, renamed: dict[str, str], expected: Expected) -> None:
        there, inputs = list(records.types), {name.lower() for name in expected.columns or ()}
        label = find_column("label", [name for name in there if name.lower() not in inputs], renamed, *LABELS)
        names = tuple(expected.columns or (name for name in there if name != label))
        own = [_column(name, there, "data.source: the model's") for name in names]
        listed = {_column(name, names, "model.categorical: the") for name in expected.categorical}
        super().__init__(records, label, own, expected.classes)

        rows, columns = records.read(range(len(self))), []
        for name, title in zip(names, own, strict=True):
            cells, known = (
                pd.Series([row.get(title) for row in rows], name=title, dtype=object),
                expected.categories.get(name, ()),
            )
            if records.as_written:
                cells = cells.map(lambda cell, title=title: as_text(cell, f"cell of `{title}`")).astype("str")
            columns.append(
                written(cells, known, records.semicolons, name in listed) if records.as_written else typed(cells, known)
            )
        values, kinds, texts = zip(*columns, strict=True)
        self.values = np.stack(values, axis=1)

        frame = pd.DataFrame(self.values).replace([np.inf, -np.inf], np.nan)
        categorical = tuple(name in listed or kind in ("bool", "text") for name, kind in zip(names, kinds, strict=True))
        median = np.where(np.array(kinds) == "int", frame.quantile(interpolation="lower"), frame.median())
        typical, spread = (
            np.where(categorical, frame.mode().iloc[0], median),
            np.where(categorical, 0, frame.std(ddof=0)),
        )
        self.layout = Layout(names, kinds, categorical, texts, typical, spread)

    @cached_property
    def digest(self) -> str:
        """Of all rows, since the baseline and the bins come from them whatever the limit."""
        return hashlib.sha256(np.nan_to_num(self.values, nan=-np.pi).tobytes() + repr(self.layout).encode()).hexdigest()

    def read(self, ids: Sequence[int]) -> list[Row]:
        pairs = zip(ids, self.records.read(ids), strict=True)
        return [Row(i, self.values[i], self.describe(record)) for i, record in pairs]


def _column(name: str, among: Sequence[str], whose: str) -> str:
    found = [name] if name in among else [other for other in among if other.lower() == name.lower()]
    if len(found) != 1:
        raise JobError(f"{whose} column `{name}` is not there. {nearest(name, among)}")
    return found[0]


def open_table(data: Data, folder: Path, expected: Expected) -> Table:
    records = open_records(data, folder, [*(expected.columns or ()), *LABELS])
    return Table(records, renamed_columns(data, "label"), expected)


def held_table(rows: Any, labels: Any, expected: Expected) -> Table:
    """From a data frame, or an array of (rows, columns)."""
    columns = expected.columns
    if not isinstance(rows, pd.DataFrame):
        if (rows := as_array(rows)).ndim != 2 or rows.shape[1] != len(columns or rows.T):
            raise JobError(f"The rows must be a data frame, or an array of (N, the model's columns), not {rows.shape}.")
        rows = pd.DataFrame(rows, columns=columns or [f"x{i}" for i in range(rows.shape[1])])
    frame = rows.rename(columns=str).astype(object).assign(**{" label": each_label(labels, len(rows))})
    records = Records(frame.where(frame.notna(), None).to_dict("records"), dict.fromkeys(frame.columns, str))
    return Table(records, {"label": " label"}, expected)
