"""What texts and tables have in common: records with a column of labels, of which some columns are the input."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from fpray.core.errors import JobError
from fpray.core.work import InputRow, Record
from fpray.inputs.files.records import Records
from fpray.inputs.numbering import Numbering, label_text, without_decimals
from fpray.inputs.roles import OtherColumns
from fpray.inputs.source import Source

LABEL_COLUMNS = ("label", "labels", "target", "class")
"""The usual names of the column of labels."""


class Labelled(Source):
    """Records that may have labels. A subclass says what a record's input is."""

    def __init__(
        self,
        records: Records,
        label_column: str | None,
        input_columns: Collection[str],
        model_classes: Sequence[str] = (),
    ) -> None:
        self.records = records
        self.label_column = label_column
        self.others = OtherColumns(records.types, in_use={label_column, *input_columns})
        self.columns = {"label": int} | self.others.types
        if label_column is not None:
            check_holds_classes(records, label_column)
            labels = {_label_text(cell) for cell in records.values_in(label_column)}
            numbering = Numbering.of_text(labels, model_classes)
            self.numbering = replace(numbering, recorded_names=records.class_names(label_column))

    @abstractmethod
    def input_of(self, position: int, record: Record) -> Any:
        """Gives the input of one record, in the form that the medium decodes."""

    def __len__(self) -> int:
        return len(self.records)

    @property
    def is_in_a_store(self) -> bool:
        return self.records.is_in_a_store

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        rows = []
        for position, record in zip(ids, self.records.read(ids), strict=True):
            stored = self.input_of(position, record)
            columns = {"label": self._label(record)} | self.others.cells(record)
            rows.append(InputRow(position, stored, columns))
        return rows

    def _label(self, record: Record) -> int | None:
        cell = record.get(self.label_column or "")
        return self.numbering.number(_label_text(cell))


def _label_text(cell: object) -> str:
    return without_decimals(label_text(cell))


def check_holds_classes(records: Records, label_column: str) -> None:
    """Refuses a column of lists or structs."""
    its_type = records.types[label_column]
    if isinstance(its_type, pa.DataType) and pa.types.is_nested(its_type):
        raise JobError(
            f"data.source: `{label_column}` must hold one class for each input, not {its_type}. "
            "Name a column that does with `data.columns: {label: NAME}`, or rename this one to do without labels."
        )
