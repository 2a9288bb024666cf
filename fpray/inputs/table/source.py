"""Named columns as one array of floats, with all that is needed to hand them to a model as they were."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fpray.core.errors import JobError, nearest
from fpray.core.work import Record
from fpray.inputs.cells import as_plain_text
from fpray.inputs.files.records import Records, open_records
from fpray.inputs.labelled import LABEL_COLUMNS, Labelled
from fpray.inputs.memory import as_array, as_labels
from fpray.inputs.roles import Renamed, find_column, renamed_columns
from fpray.inputs.settings import Data
from fpray.inputs.table.columns import Column, Values, typed_column, written_column
from fpray.inputs.table.layout import Layout

HASHED_GAP = -np.pi
"""What a missing value is hashed as, since NaN has many patterns of bits. Experiments' ids depend on it."""
HELD_LABELS = " label"
"""The column that a caller's labels are put in. The space keeps it apart from the caller's own columns."""


class Expected(NamedTuple):
    """What the model and its settings say of the table."""

    columns: Sequence[str] | None = None
    """The columns that the model takes, in its order. By default it takes all but the label."""
    categorical: Sequence[str] = ()
    """The columns that the job lists in `model.categorical`."""
    categories: Mapping[str, Sequence[str]] = {}
    """By column, the texts that the model was fitted on."""
    classes: Sequence[str] | None = None
    """An estimator's own names for its classes."""


class TableSource(Labelled):
    """Records whose input is a row of `values`. The `layout` says what those floats stand for."""

    def __init__(self, records: Records, renamed: Renamed, expected: Expected, set_aside: str | None = None) -> None:
        """A model that doesn't name its columns takes all but the label and the column `set_aside`."""
        header = list(records.types)
        label_column = _label_column(header, renamed, expected)
        offered = [name for name in header if name != label_column]
        if set_aside:
            offered = [name for name in offered if name.lower() != set_aside.lower()]
        # The model's names for its columns may differ in case from the data's.
        names = tuple(expected.columns or offered)
        names_in_data = [_same_column(name, header, "data.source: the model's") for name in names]
        listed = {_same_column(name, names, "model.categorical: the") for name in expected.categorical}
        super().__init__(records, label_column, names_in_data, expected.classes or ())

        rows = records.read(range(len(records)))
        columns = []
        for name, name_in_data in zip(names, names_in_data, strict=True):
            cells = pd.Series([row.get(name_in_data) for row in rows], name=name_in_data, dtype=object)
            fitted_categories = expected.categories.get(name, ())
            if records.as_written:
                column = written_column(_as_texts(cells), fitted_categories, records.semicolons, name in listed)
            else:
                column = typed_column(cells, fitted_categories)
            columns.append(column)
        self.values = np.stack([column.values for column in columns], axis=1)
        self.layout = _layout(names, columns, listed, self.values)

    @cached_property
    def digests(self) -> dict[str, str]:
        """The baseline and the bins come from all rows, whatever the limit."""
        content = np.nan_to_num(self.values, nan=HASHED_GAP).tobytes() + self.layout.identity.encode()
        return {"whole table": hashlib.sha256(content).hexdigest()}

    def input_of(self, position: int, record: Record) -> Values:
        return self.values[position]


def open_table(data: Data, folder: Path, expected: Expected, set_aside: str | None = None) -> TableSource:
    """Opens the table that a job's `data` names. A relative path starts at `folder`."""
    model_columns = expected.columns or ()
    records = open_records(data, folder, [*model_columns, *LABEL_COLUMNS])
    return TableSource(records, renamed_columns(data, "label"), expected, set_aside)


def held_table(rows: Any, labels: Any, expected: Expected, set_aside: str | None = None) -> TableSource:
    """Makes a source of a data frame that the caller holds, or of an array of (rows, columns)."""
    frame = rows if isinstance(rows, pd.DataFrame) else _as_frame(rows, expected.columns)
    frame = frame.rename(columns=str).astype(object)
    frame[HELD_LABELS] = as_labels(labels, len(frame))
    frame = frame.where(frame.notna(), None)
    records = Records(frame.to_dict("records"), types=dict.fromkeys(frame.columns, str))
    return TableSource(records, {"label": HELD_LABELS}, expected, set_aside)


def _as_frame(rows: Any, names: Sequence[str] | None) -> pd.DataFrame:
    array = as_array(rows)
    if array.ndim != 2 or (names and array.shape[1] != len(names)):
        raise JobError(f"The rows must be a data frame, or an array of (N, the model's columns), not {array.shape}.")
    numbered_names = [f"x{number}" for number in range(array.shape[1])]
    return pd.DataFrame(array, columns=names or numbered_names)


def _label_column(header: Sequence[str], renamed: Renamed, expected: Expected) -> str | None:
    """A column that the model takes is never the label, whatever it is called."""
    model_columns = {name.lower() for name in expected.columns or ()}
    candidates = [name for name in header if name.lower() not in model_columns]
    return find_column("label", candidates, renamed, *LABEL_COLUMNS)


def _same_column(name: str, among: Sequence[str], message_start: str) -> str:
    """The column of this name, or else the only one that differs from it just in case."""
    if name in among:
        return name
    matches = [other for other in among if other.lower() == name.lower()]
    if len(matches) != 1:
        raise JobError(f"{message_start} column `{name}` is not there. {nearest(name, among)}")
    return matches[0]


def _as_texts(cells: pd.Series) -> pd.Series:
    noun = f"cell of `{cells.name}`"
    return cells.map(lambda cell: as_plain_text(cell, noun)).astype("str")


def _layout(names: tuple[str, ...], columns: list[Column], listed: set[str], values: Values) -> Layout:
    kinds = tuple(column.kind for column in columns)
    texts = tuple(column.texts for column in columns)
    categorical = tuple(name in listed or kind in ("bool", "text") for name, kind in zip(names, kinds, strict=True))
    is_whole = [kind == "int" for kind in kinds]

    finite = pd.DataFrame(values).replace([np.inf, -np.inf], np.nan)
    median = np.where(is_whole, finite.quantile(interpolation="lower"), finite.median())
    mode = finite.mode().iloc[0]
    typical = np.where(categorical, mode, median)
    spread = np.where(categorical, 0, finite.std(ddof=0))
    return Layout(names, kinds, categorical, texts, typical, spread)
