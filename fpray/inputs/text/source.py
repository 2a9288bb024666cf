"""Texts to classify, with optional labels."""

from collections.abc import Sequence
from pathlib import Path

from fpray.core.work import InputRow
from fpray.inputs.files.records import Records, as_text, open_records
from fpray.inputs.labelled import LABELS, Labelled
from fpray.inputs.memory import each_label
from fpray.inputs.settings import Data, renamed_columns
from fpray.inputs.source import find_column, need_column

TEXTS = ("text", "sentence", "prompt")


class Texts(Labelled):
    def __init__(self, records: Records, renamed: dict[str, str]) -> None:
        names = list(records.types)
        self.text = need_column("text", names, renamed, *TEXTS)
        super().__init__(records, find_column("label", names, renamed, *LABELS), [self.text])

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        pairs = zip(ids, self.records.read(ids), strict=True)
        return [InputRow(i, as_text(record.get(self.text), "text"), self.describe(record)) for i, record in pairs]


def open_texts(data: Data, folder: Path) -> Texts:
    return Texts(open_records(data, folder, [*TEXTS, *LABELS]), renamed_columns(data, "text", "label"))


def held_texts(texts: Sequence[str], labels: Sequence[object] | None) -> Texts:
    rows = [{"text": text, "label": label} for text, label in zip(texts, each_label(labels, len(texts)), strict=True)]
    return Texts(Records(rows, {"text": str, "label": str}), {})
