"""Named columns as one array of floats, with all that is needed to hand them to a model as they were."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fpray.core.errors import JobError, nearest
from fpray.core.work import Record
from fpray.inputs.cells import as_plain_text
from fpray.inputs.files.records import Records, open_records
from fpray.inputs.labelled import LABEL_COLUMNS, Labelled
from fpray.inputs.memory import InMemory, as_array, as_labels
from fpray.inputs.roles import Renamed, find_column, renamed_columns
from fpray.inputs.settings import BACKGROUND_SPLIT, Data, reading_background
from fpray.inputs.table.columns import Column, Values, coded_alike, typed_column, written_column
from fpray.inputs.table.layout import Layout

HASHED_GAP = -np.pi
"""What a missing value is hashed as, since NaN has many patterns of bits. Experiments' ids depend on it."""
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
    """Records whose input is a row of `values`. The `layout` says what those floats stand for.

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

        def column_of(its_records: Records, name: str, cells: pd.Series) -> Column:
            fitted_categories = expected.categories.get(name, ())
            if its_records.as_written:
                return written_column(_as_texts(cells), fitted_categories, its_records.semicolons, name in listed)
            return typed_column(cells, fitted_categories)

        others: dict[str, Column] = {}
        if read_background:
            with reading_background():
                background = read_background(names)
                others = {name: column_of(background, name, cells) for name, cells in _cells(background, names)}

        columns = []
        for name, (_, cells) in zip(names, _cells(records, names_in_data), strict=True):
            if not others:
                column = column_of(records, name, cells)
            elif _are_blank(cells):  # A few inputs may all have a gap here. The background says what the column is.
                column = others[name]._replace(values=np.full(len(cells), np.nan))
            else:
                column, others[name] = coded_alike(column_of(records, name, cells), others[name], name)
            columns.append(column)

        self.values = _stacked(columns)
        self.background_values = _stacked(list(others.values())) if others else None
        typical_of = self.values if self.background_values is None else self.background_values
        self.layout = _layout(names, columns, listed, typical_of)

    @property
    def background(self) -> InMemory | None:
        """The background's rows, coded like these."""
        return None if self.background_values is None else InMemory(self.background_values, None)

    @property
    def all_values(self) -> Values:
        """These rows, and then the background's."""
        return self.values if self.background_values is None else np.vstack([self.values, self.background_values])

    @cached_property
    def digests(self) -> dict[str, str]:
        """The baseline and the bins come from all rows, whatever the limit."""
        digests = {"whole table": self._digest(self.values)}
        if self.background_values is not None:
            digests["background table"] = self._digest(self.background_values)
        return digests

    def _digest(self, values: Values) -> str:
        content = np.nan_to_num(values, nan=HASHED_GAP).tobytes() + self.layout.identity.encode()
        return hashlib.sha256(content).hexdigest()

    def input_of(self, position: int, record: Record) -> Values:
        return self.values[position]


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


def _same_column(name: str, among: Sequence[str], message_start: str) -> str:
    """The column of this name, or else the only one that differs from it just in case."""
    if name in among:
        return name
    matches = [other for other in among if other.lower() == name.lower()]
    if len(matches) != 1:
        raise JobError(f"{message_start} column `{name}` is not there. {nearest(name, among)}")
    return matches[0]


def _cells(records: Records, names: Sequence[str]) -> Iterator[tuple[str, pd.Series]]:
    """Each of these columns, with its cells."""
    header = list(records.types)
    rows = records.read(range(len(records)))
    for name in names:
        name_in_data = _same_column(name, header, "data.source: the model's")
        yield name, pd.Series([row.get(name_in_data) for row in rows], name=name_in_data, dtype=object)


def _are_blank(cells: pd.Series) -> bool:
    return bool((cells.isna() | (cells == "")).all())


def _stacked(columns: Sequence[Column]) -> Values:
    return np.stack([column.values for column in columns], axis=1)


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
