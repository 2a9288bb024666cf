"""A table with a column of labels, of which some columns are the inputs: here, one of text."""

import re
from collections.abc import Collection, Sequence

from fpray.core.errors import JobError
from fpray.core.work import Record
from fpray.inputs.files.parquet import ParquetRows
from fpray.inputs.files.records import Records, as_text
from fpray.inputs.labels import are_numbers, number_names
from fpray.inputs.source import Source

LABELS = ("label", "labels", "target", "class")


class Labelled(Source):
    def __init__(
        self, records: Records, label: str | None, inputs: Collection[str], classes: Sequence[str] | None = None
    ) -> None:
        """Where an estimator's `classes` are numbers, a label such as "1" or "-1" is a name, and not a position."""
        self.records, self.label, rows = records, label, records.rows
        others = [name for name in records.types if name != label and name not in inputs]
        self.others = {f"data_{name}" if name == "label" else name: name for name in others}
        self.columns = {"label": int} | {name: records.types[own] for name, own in self.others.items()}
        found = (
            () if not label else rows.distinct(label) if isinstance(rows, ParquetRows) else (r.get(label) for r in rows)
        )
        names = set(map(_name, found)) - {""}
        if names == {"-1", "1"} and "-1" not in (classes or ()):
            raise JobError(
                "data.source: the labels are -1 and 1, but -1 stands for no label. Number the classes from 0."
            )
        if are_numbers(classes):
            self.classes = sorted(names - ({"-1"} - set(classes or ()))) or None
            self.numbers = {name: number for number, name in enumerate(self.classes or ())}
        else:
            self.numbers, self.classes = number_names(names)
        self.numbered = self.classes is None

    def __len__(self) -> int:
        return len(self.records.rows)

    def describe(self, record: Record) -> Record:
        """A row's label, and its other columns."""
        others = {
            n: as_text(record.get(own)) if self.columns[n] is str else record[own] for n, own in self.others.items()
        }
        return {"label": self.numbers.get(_name(record.get(self.label or "")))} | others


def _name(label: object) -> str:
    """A column with a gap in it is often saved as floats, and 1.0 is class 1."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", (as_text(label, "label") or "").strip())
