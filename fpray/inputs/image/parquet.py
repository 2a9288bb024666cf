"""Images in a Parquet table."""

import json
from collections.abc import Sequence

import pyarrow as pa

from fpray.core.errors import JobError
from fpray.core.work import Failure, InputRow, Record
from fpray.inputs.files.file import File
from fpray.inputs.files.parquet import ParquetRows
from fpray.inputs.numbering import Numbering
from fpray.inputs.roles import OtherColumns, Renamed, find_column, need_column
from fpray.inputs.source import Source

IMAGE_COLUMNS = ("image", "img")
"""The usual names of the column of images."""
BYTES_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


class ParquetImages(Source):
    """A table with a column of image files: their bytes, or Hugging Face's struct of `bytes` and `path`."""

    def __init__(self, files: Sequence[File], renamed: Renamed) -> None:
        self.rows = ParquetRows(files)
        schema = self.rows.schema
        self.image_column = need_column("image", schema.names, renamed, *IMAGE_COLUMNS)
        self.label_column = find_column("label", schema.names, renamed, "labels")
        types = {name: schema.field(name).type for name in schema.names}
        self.others = OtherColumns(types, in_use={self.image_column, self.label_column})
        self.columns = {"label": int} | self.others.types

        _check_holds_files(schema.field(self.image_column))
        if self.label_column is not None:
            self.numbering = _numbering(self.rows, self.label_column)

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        records = self.rows.read(ids)
        return [self._row(position, record) for position, record in zip(ids, records, strict=True)]

    def _row(self, position: int, record: Record) -> InputRow:
        cell = record[self.image_column]
        content = cell["bytes"] if isinstance(cell, dict) else cell
        label = record[self.label_column] if self.label_column else None
        columns = {"label": self.numbering.number(label)} | self.others.cells(record)
        return InputRow(position, content or Failure("the row holds no image bytes"), columns)


def has_image_column(file: File, renamed: Renamed) -> bool:
    """Does this Parquet file have a column that is named as one of images?"""
    names = ParquetRows([file]).schema.names
    return find_column("image", names, renamed, *IMAGE_COLUMNS) is not None


def _check_holds_files(column: pa.Field) -> None:
    is_struct_with_bytes = pa.types.is_struct(column.type) and "bytes" in column.type.names
    if column.type not in BYTES_TYPES and not is_struct_with_bytes:
        raise JobError(
            f"data.source: the column `{column.name}` holds {column.type}, not the bytes of image files. "
            "Store each image as PNG or JPEG bytes, or save arrays as .npz."
        )


def _numbering(rows: ParquetRows, label_column: str) -> Numbering:
    if pa.types.is_nested(rows.schema.field(label_column).type):
        raise JobError(f"data.source: `{label_column}` must hold one class for each image, not a list.")
    return Numbering.of(rows.distinct(label_column), _hugging_face_classes(rows.schema, label_column))


def _hugging_face_classes(schema: pa.Schema, label_column: str) -> list[str] | None:
    """The names that Hugging Face's `datasets` records for a column of class numbers."""
    metadata = schema.metadata or {}
    description = json.loads(metadata.get(b"huggingface", "{}"))
    columns = description.get("info", {}).get("features", {})
    return columns.get(label_column, {}).get("names")
