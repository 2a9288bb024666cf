"""Named columns as one array of floats, with all that is needed to hand them to a model as they were."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fpray.core.errors import JobError, nearest
from fpray.core.work import InputRow
from fpray.inputs.files.records import Records, as_text, open_records
from fpray.inputs.labelled import LABELS, Labelled
from fpray.inputs.memory import as_array, each_label
from fpray.inputs.settings import Data, renamed_columns
from fpray.inputs.source import find_column
from fpray.inputs.table.columns import typed, written
from fpray.inputs.table.layout import Layout


class Expected(NamedTuple):
    """What the model and its settings say of the table."""

    columns: Sequence[str] | None = None
    categorical: Sequence[str] = ()
    categories: Mapping[str, Sequence[str]] = {}
    classes: Sequence[str] | None = None


class TableSource(Labelled):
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
    def digests(self) -> dict[str, str]:
        """The baseline and the bins come from all rows, whatever the limit."""
        content = np.nan_to_num(self.values, nan=-np.pi).tobytes() + self.layout.identity.encode()
        return {"whole table": hashlib.sha256(content).hexdigest()}

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        pairs = zip(ids, self.records.read(ids), strict=True)
        return [InputRow(i, self.values[i], self.describe(record)) for i, record in pairs]


def _column(name: str, among: Sequence[str], whose: str) -> str:
    found = [name] if name in among else [other for other in among if other.lower() == name.lower()]
    if len(found) != 1:
        raise JobError(f"{whose} column `{name}` is not there. {nearest(name, among)}")
    return found[0]


def open_table(data: Data, folder: Path, expected: Expected) -> TableSource:
    records = open_records(data, folder, [*(expected.columns or ()), *LABELS])
    return TableSource(records, renamed_columns(data, "label"), expected)


def held_table(rows: Any, labels: Any, expected: Expected) -> TableSource:
    """From a data frame, or an array of (rows, columns)."""
    columns = expected.columns
    if not isinstance(rows, pd.DataFrame):
        if (rows := as_array(rows)).ndim != 2 or rows.shape[1] != len(columns or rows.T):
            raise JobError(f"The rows must be a data frame, or an array of (N, the model's columns), not {rows.shape}.")
        rows = pd.DataFrame(rows, columns=columns or [f"x{i}" for i in range(rows.shape[1])])
    frame = rows.rename(columns=str).astype(object).assign(**{" label": each_label(labels, len(rows))})
    records = Records(frame.where(frame.notna(), None).to_dict("records"), dict.fromkeys(frame.columns, str))
    return TableSource(records, {"label": " label"}, expected)
