"""Named columns as floats, with all that is needed to hand them to a model as they were."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fpray.core.errors import JobError, nearest
from fpray.core.work import Record
from fpray.inputs.files.opening import open_records
from fpray.inputs.files.records import Records
from fpray.inputs.labelled import LABEL_COLUMNS, Labelled
from fpray.inputs.memory import InMemory, as_array, as_labels
from fpray.inputs.roles import Renamed, find_column, renamed_columns
from fpray.inputs.settings import BACKGROUND_SPLIT, Data, reading_background
from fpray.inputs.table.columns import Column, Values, coded_alike, typed_column, written_column
from fpray.inputs.table.layout import Layout
from fpray.inputs.table.margins import refuse_rows_of_no_data

HASHED_GAP = -np.pi
"""What a missing value is hashed as, since NaN has many patterns of bits. Experiments' ids depend on it."""
CELLS_HASHED_AT_A_TIME = 2**18
HELD_LABELS = " label"
"""The column that a caller's labels are put in. The space keeps it apart from the caller's own columns."""


ReadBackground = Callable[[Sequence[str]], Records]
"""From the names of the model's columns to the records of a background."""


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
    """Records whose input is a row of floats. The `layout` says what those stand for.

    With a background, the layout has the categories of both, and the background's typical values and spreads.
    """

    def __init__(
        self,
        records: Records,
        renamed: Renamed,
        expected: Expected,
        read_background: ReadBackground | None = None,
        set_aside: str | None = None,
    ) -> None:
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

        if not expected.columns and not records.agree_on_order(names_in_data):
            raise JobError(
                "model.columns: the data's files or records have their columns in different orders. "
                "List the model's, in its order."
            )
        if not names:
            raise JobError("data.source: the table has no column beside its label, so there is nothing to explain.")

        def column_of(its_records: Records, name: str, cells: pd.Series) -> Column:
            fitted_categories = expected.categories.get(name, ())
            if cells.name in its_records.written:
                return written_column(cells, fitted_categories, its_records.semicolons, name in listed).narrowed()
            return typed_column(cells, fitted_categories).narrowed()

        others: dict[str, Column] = {}
        if read_background:
            with reading_background():
                background = read_background(names)
                for name, cells in zip(names, _cells(background, names), strict=True):
                    others[name] = column_of(background, name, cells)
                refuse_rows_of_no_data(list(others.values()))

        self.features: list[Column] = []
        for cells in _cells(records, names):
            name = names[len(self.features)]
            if not others:
                column = column_of(records, name, cells)
            elif _are_blank(cells):  # A few inputs may all have a gap here. The background says what the column is.
                column = others[name]._replace(values=np.full(len(cells), np.nan))
            else:
                column, others[name] = coded_alike(column_of(records, name, cells), others[name], name)
            self.features.append(column)
            del cells  # Before the next are read.
        refuse_rows_of_no_data(self.features)

        self.background_features = list(others.values())
        self.layout = Layout.of(names, self.background_features or self.features, listed)

    def rows(self, positions: Sequence[int]) -> Values:
        """(positions, columns), as the layout codes them."""
        return _stacked(self.features, list(positions))

    @property
    def background(self) -> InMemory | None:
        """The background's rows, coded like these."""
        return InMemory(_stacked(self.background_features, slice(None)), None) if self.background_features else None

    def all_values(self, column: int) -> Values:
        """Those of one column in these rows, and then in the background's."""
        both = [features[column].values for features in (self.features, self.background_features) if features]
        return np.concatenate(both, dtype=np.float64)

    @cached_property
    def digests(self) -> dict[str, str]:
        """The baseline and the bins come from all rows, whatever the limit."""
        digests = {"whole table": self._digest(self.features)}
        if self.background_features:
            digests["background table"] = self._digest(self.background_features)
        return digests

    def _digest(self, features: Sequence[Column]) -> str:
        digest = hashlib.sha256()
        n_rows = ceil(CELLS_HASHED_AT_A_TIME / len(features))
        for start in range(0, len(features[0].values), n_rows):
            rows = _stacked(features, slice(start, start + n_rows))
            digest.update(np.nan_to_num(rows, nan=HASHED_GAP).tobytes())
        digest.update(self.layout.identity.encode())
        return digest.hexdigest()

    def input_of(self, position: int, record: Record) -> Values:
        return np.array([column.values[position] for column in self.features], np.float64)


def open_table(
    data: Data, folder: Path, expected: Expected, background: Data | None = None, set_aside: str | None = None
) -> TableSource:
    """Opens the table that a job's `data` names. A relative path starts at `folder`."""
    model_columns = expected.columns or ()
    records = open_records(data, folder, [*model_columns, *LABEL_COLUMNS])
    read_background = partial(open_records, background, folder, default_split=BACKGROUND_SPLIT) if background else None
    return TableSource(records, renamed_columns(data, "label"), expected, read_background, set_aside)


def held_table(
    rows: Any, labels: Any, expected: Expected, background: Any = None, set_aside: str | None = None
) -> TableSource:
    """Makes a source of a data frame that the caller holds, or of an array of (rows, columns)."""
    records = _held_records(rows, labels, expected.columns)
    read_background = None if background is None else partial(_held_records, background, None)
    return TableSource(records, {"label": HELD_LABELS}, expected, read_background, set_aside)


def _held_records(rows: Any, labels: Any, names: Sequence[str] | None) -> Records:
    frame = rows if isinstance(rows, pd.DataFrame) else _as_frame(rows, names)
    frame = frame.rename(columns=str).astype(object)
    frame[HELD_LABELS] = as_labels(labels, len(frame))
    frame = frame.where(frame.notna(), None)
    return Records(frame.to_dict("records"), types=dict.fromkeys(frame.columns, str))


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


def _same_column(name: str, among: Collection[str], message_start: str) -> str:
    """The column of this name, or else the only one that differs from it just in case."""
    if name in among:
        return name
    matches = [other for other in among if other.lower() == name.lower()]
    if len(matches) != 1:
        raise JobError(f"{message_start} column `{name}` is not there. {nearest(name, among)}")
    return matches[0]


def _cells(records: Records, names: Sequence[str]) -> Iterator[pd.Series]:
    """The cells of each of these columns, under its name in the data."""
    names_in_data = [_same_column(name, records.types, "data.source: the model's") for name in names]
    return records.whole_columns(names_in_data)


def _are_blank(cells: pd.Series) -> bool:
    return bool((cells.isna() | (cells == "")).all())


def _stacked(columns: Sequence[Column], rows: slice | list[int]) -> Values:
    return np.stack([column.values[rows] for column in columns], axis=1, dtype=np.float64)
