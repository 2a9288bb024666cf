"""Images in a Parquet table."""

from collections.abc import Sequence

from fpray.core.work import Failure, InputRow, Record
from fpray.inputs.files.joined import JoinedFiles
from fpray.inputs.labelled import check_holds_classes
from fpray.inputs.numbering import Numbering
from fpray.inputs.roles import OtherColumns, Renamed, find_column
from fpray.inputs.source import Source


class ParquetImages(Source):
    """A table with a column of image files: their bytes, or Hugging Face's struct of `bytes` and `path`."""

    def __init__(self, records: JoinedFiles, image_column: str, renamed: Renamed) -> None:
        self.rows = records
        self.image_column = image_column
        self.label_column = find_column("label", list(records.types), renamed, "labels")
        self.others = OtherColumns(records.types, in_use={self.image_column, self.label_column})
        self.columns = {"label": int} | self.others.types
        if self.label_column is not None:
            check_holds_classes(records, self.label_column)
            labels = set(records.values_in(self.label_column)) - {None}
            self.numbering = Numbering.of(labels, records.class_names(self.label_column))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_in_a_store(self) -> bool:
        return self.rows.is_in_a_store

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        records = self.rows.read(ids)
        return [self._row(position, record) for position, record in zip(ids, records, strict=True)]

    def _row(self, position: int, record: Record) -> InputRow:
        cell = record[self.image_column]
        content = cell["bytes"] if isinstance(cell, dict) else cell
        label = record[self.label_column] if self.label_column else None
        columns = {"label": self.numbering.number(label)} | self.others.cells(record)
        return InputRow(position, content or Failure("the row holds no image bytes"), columns)


def is_file_content(cell: object) -> bool:
    """Is it a cell such as `ParquetImages` takes?"""
    return isinstance(cell, bytes) or (isinstance(cell, dict) and "bytes" in cell)
