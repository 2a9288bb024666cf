"""Named columns as one array of floats, in which a category is its number and a missing value is NaN."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fpray.data.labelled import LABELS, Labelled
from fpray.data.memory import as_array, each_label
from fpray.data.records import Records, as_text, open_records
from fpray.data.settings import Data, renamed_columns
from fpray.data.source import find_column
from fpray.errors import JobError, nearest
from fpray.work import Failure, Record, Row

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")
"""What pandas, which the model was most likely trained through, reads as missing."""
Values = NDArray[np.float64]


@dataclass(frozen=True)
class Layout:
    """What each column is. It is how rows reach a model."""

    names: tuple[str, ...]
    categorical: tuple[bool, ...]
    texts: tuple[tuple[str, ...] | None, ...]
    """The categories of a column of text."""
    typical: Values = field(repr=False)
    """The median, or of categories the mode."""
    spread: Values = field(repr=False)
    """The standard deviation, and zero for categories."""

    def decode(self, row: Values) -> Values | Failure:
        return Failure("the row has an infinite value") if np.isinf(row).any() else row

    def frame(self, rows: Values) -> Any:
        """As pandas would have read them."""
        columns = {
            name: values
            if kinds is None
            else pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), kinds)
            for name, kinds, values in zip(self.names, self.texts, rows.T, strict=True)
        }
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
    def __init__(
        self,
        records: Records,
        renamed: dict[str, str],
        columns: Sequence[str] | None,
        categorical: Sequence[str],
        classes: Sequence[str] | None,
    ) -> None:
        """`columns` and `classes` are the model's, if it knows them."""
        there, inputs = list(records.types), {name.lower() for name in columns or ()}
        label = find_column("label", [name for name in there if name.lower() not in inputs], renamed, *LABELS)
        names = tuple(columns or (name for name in there if name != label))
        own = [_column(name, there, "data.source: the model's") for name in names]
        listed = {_column(name, names, "model.categorical: the") for name in categorical}
        super().__init__(records, label, own, named=bool(classes) and all(_is_number(name) for name in classes or ()))

        rows = records.read(range(len(self)))
        cells = [
            pd.Series([as_text(row.get(name), f"cell of `{name}`") for row in rows], name=name, dtype="str")
            for name in own
        ]
        parsed = [_parse(column, records.semicolons, name in listed) for column, name in zip(cells, names, strict=True)]
        values, texts, kinds = zip(*parsed, strict=True)
        self.values = np.stack(values, axis=1)
        frame = pd.DataFrame(self.values).replace([np.inf, -np.inf], np.nan)
        typical = np.where(kinds, frame.mode().iloc[0], frame.median())
        self.layout = Layout(names, kinds, texts, typical, np.where(kinds, 0, frame.std(ddof=0)))

    @cached_property
    def digest(self) -> str:
        """Of all rows, since the baseline and the bins come from them whatever the limit."""
        return hashlib.sha256(np.nan_to_num(self.values, nan=-np.pi).tobytes() + repr(self.layout).encode()).hexdigest()

    def read(self, ids: Sequence[int]) -> list[Row]:
        pairs = zip(ids, self.records.read(ids), strict=True)
        return [Row(i, self.values[i], self.describe(record)) for i, record in pairs]


def _is_number(text: str) -> bool:
    return text.removeprefix("-").isdecimal()


def _column(name: str, among: Sequence[str], whose: str) -> str:
    found = [name] if name in among else [other for other in among if other.lower() == name.lower()]
    if len(found) != 1:
        raise JobError(f"{whose} column `{name}` is not there. {nearest(name, among)}")
    return found[0]


def _parse(cells: Any, semicolons: bool, listed: bool) -> tuple[Values, tuple[str, ...] | None, bool]:
    """A column's numbers, its categories if it is text, and whether it is categorical."""
    cells = cells.str.strip()
    given = cells[cells.notna() & ~cells.isin(MISSING)]
    if given.empty:
        raise JobError(f"data.source: the column `{cells.name}` is empty.")
    if given.str.lower().isin(["true", "false"]).all():
        return (given.str.lower() == "true").astype(float).reindex(cells.index).to_numpy(), None, True

    written = given if listed else _with_points(given, semicolons)
    numeric = pd.to_numeric(written, errors="coerce").notna()
    if numeric.all():
        # Python's own parser, since that of pandas can be off in the last digit.
        return written.map(float).reindex(cells.index).to_numpy(float), None, listed
    if not listed and (numeric.mean() > 0.5 or given.str.fullmatch(r"[$€£]? ?-?\d[\d.,' \xa0]*[%$€£]?").all()):
        raise JobError(
            f"data.source: the column `{cells.name}` holds numbers, but input {numeric.idxmin()} has "
            f"`{given[numeric.idxmin()]}`. Write plain numbers, or list the column in `model.categorical`."
        )
    kinds = tuple(sorted(set(given)))
    return given.map({kind: code for code, kind in enumerate(kinds)}).reindex(cells.index).to_numpy(float), kinds, True


def _with_points(given: Any, semicolons: bool) -> Any:
    """Decimal commas as points. 1,234 and 1.234 are read only where the file leaves no doubt."""
    commas, points = (given[given.str.fullmatch(rf"[+-]?\d*{sign}\d+([eE][+-]?\d+)?")] for sign in (",", r"\."))
    doubtful, usual = (points, commas) if semicolons else (commas, points)
    if len(doubtful) and (len(usual) or doubtful.str.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}").all()):
        raise JobError(
            f"data.source: `{doubtful.iloc[0]}`, in the column `{given.name}` of input {doubtful.index[0]}, may have "
            "decimals or thousands. Save the table with decimal points, commas between cells, and plain thousands."
        )
    return given.mask(given.index.isin(commas.index), given.str.replace(",", "."))


def open_table(data: Data, folder: Path, columns: Sequence[str] | None, *known: Any) -> Table:
    records = open_records(data, folder, [*(columns or ()), *LABELS])
    return Table(records, renamed_columns(data, "label"), columns, *known)


def held_table(rows: Any, labels: Any, columns: Sequence[str] | None, *known: Any) -> Table:
    """From a data frame, or an array of (rows, columns)."""
    if not isinstance(rows, pd.DataFrame):
        if (rows := as_array(rows)).ndim != 2 or rows.shape[1] != len(columns or rows.T):
            raise JobError(f"The rows must be a data frame, or an array of (N, the model's columns), not {rows.shape}.")
        rows = pd.DataFrame(rows, columns=columns or [f"x{i}" for i in range(rows.shape[1])])
    frame = rows.rename(columns=str).astype(object).assign(**{" label": each_label(labels, len(rows))})
    records = Records(frame.where(frame.notna(), None).to_dict("records"), dict.fromkeys(frame.columns, str))
    return Table(records, {"label": " label"}, columns, *known)
