"""What texts and tables have in common: records with a column of labels, of which some columns are the input."""

import re
from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

from fpray.core.errors import JobError
from fpray.core.work import InputRow, Record
from fpray.inputs.cells import as_plain_text
from fpray.inputs.files.records import Records
from fpray.inputs.numbering import NO_LABEL, Numbering, are_numbers
from fpray.inputs.roles import OtherColumns
from fpray.inputs.source import Source

LABEL_COLUMNS = ("label", "labels", "target", "class")
"""The usual names of the column of labels."""
WHOLE_NUMBER_AS_FLOAT = re.compile(r"^(-?\d+)[.,]0+$")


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
            labels = {_label_text(cell) for cell in records.values_in(label_column)}
            self.numbering = _numbering(labels - {""}, model_classes)

    @abstractmethod
    def input_of(self, position: int, record: Record) -> Any:
        """Gives the input of one record, in the form that the medium decodes."""

    def __len__(self) -> int:
        return len(self.records)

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
    text = as_plain_text(cell, "label") or ""
    # A column with a gap in it is often saved as floats, and 1.0 is class 1.
    return WHOLE_NUMBER_AS_FLOAT.sub(r"\1", text.strip())


def _numbering(labels: set[str], model_classes: Sequence[str]) -> Numbering:
    no_label = str(NO_LABEL)
    if no_label not in model_classes:
        if labels == {no_label, "1"}:
            raise JobError(
                "data.source: the labels are -1 and 1, but -1 stands for no label. Number the classes from 0."
            )
        labels = labels - {no_label}
    if are_numbers(model_classes):
        # Where an estimator's classes are numbers, a label such as "1" or "-1" is a name, and not a position.
        return Numbering.alphabetical(labels)
    return Numbering.of_text(labels)
