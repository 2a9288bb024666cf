"""Texts to classify, with optional labels."""

import re
from collections.abc import Sequence
from pathlib import Path

from fpray.core.errors import JobError
from fpray.core.work import Record
from fpray.inputs.cells import as_plain_text
from fpray.inputs.files.opening import open_records
from fpray.inputs.files.records import Records
from fpray.inputs.labelled import LABEL_COLUMNS, Labelled
from fpray.inputs.memory import as_labels
from fpray.inputs.roles import Renamed, find_column, need_column, renamed_columns
from fpray.inputs.settings import Data

TEXT_COLUMNS = ("text", "sentence", "prompt")
"""The usual names of the column of texts."""
OTHER_HALF = re.compile(
    r"question|query|premise|hypothesis|claim|evidence|context|passage|(text|sentence)_?([12ab]|pair)?"
)
"""The usual names of the columns of a pair of texts."""


class Texts(Labelled):
    """Records whose input is one column of text."""

    def __init__(self, records: Records, renamed: Renamed) -> None:
        names = list(records.types)
        self.text_column = need_column("text", names, renamed, *TEXT_COLUMNS)
        label_column = find_column("label", names, renamed, *LABEL_COLUMNS)
        records.require(self.text_column)
        halves = [name for name in names if name != self.text_column and OTHER_HALF.fullmatch(name.lower())]
        if halves and "text" not in renamed:
            raise JobError(
                f"data.source: `{halves[0]}` and `{self.text_column}` may be a pair, and the model would get only one. "
                f"If it takes just that, say so with `data.columns: {{text: {self.text_column}}}`."
            )
        super().__init__(records, label_column, [self.text_column])

    def input_of(self, position: int, record: Record) -> str | None:
        return as_plain_text(record.get(self.text_column), "text")


def open_texts(data: Data, folder: Path, default_split: str = "test") -> Texts:
    """Opens the texts that a job's `data` names. A relative path starts at `folder`."""
    records = open_records(data, folder, [*TEXT_COLUMNS, *LABEL_COLUMNS], default_split)
    return Texts(records, renamed_columns(data, "text", "label"))


def held_texts(texts: Sequence[str], labels: Sequence[object] | None) -> Texts:
    """Makes a source of texts that the caller holds."""
    labels = as_labels(labels, len(texts))
    rows = [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]
    records = Records(rows, types={"text": str, "label": str})
    return Texts(records, renamed={})
