"""Images in a Parquet table."""

import json
from collections.abc import Sequence

import pyarrow as pa

from fpray.core.errors import JobError
from fpray.core.work import Failure, InputRow, Record
from fpray.inputs.files.file import File
from fpray.inputs.files.parquet import ParquetRows
from fpray.inputs.labels import number_names
from fpray.inputs.source import Source, class_number, find_column, need_column


class ParquetImages(Source):
    """A table with an `image` column of encoded bytes, or of Hugging Face's struct."""

    def __init__(self, files: Sequence[File], renamed: dict[str, str]) -> None:
        self.rows = ParquetRows(files)
        schema = self.rows.schema
        self.image = need_column("image", schema.names, renamed, "img")
        self.label = find_column("label", schema.names, renamed, "labels")
        others = [field for field in schema if field.name not in (self.image, self.label)]
        self.others = {f"data_{f.name}" if f.name == "label" else f.name: f.name for f in others}
        self.columns = {"label": int} | {name: schema.field(own).type for name, own in self.others.items()}
        self.numbers: dict[str, int] = {}

        kind = schema.field(self.image).type
        if not (_is_bytes(kind) or (pa.types.is_struct(kind) and "bytes" in kind.names)):
            raise JobError(
                f"data.source: the column `{self.image}` holds {kind}, not the bytes of image files. "
                "Store each image as PNG or JPEG bytes, or save arrays as .npz."
            )
        if self.label is not None:
            self._read_classes(self.label, schema)

    def _read_classes(self, column: str, schema: pa.Schema) -> None:
        if pa.types.is_nested(schema.field(column).type):
            raise JobError(f"data.source: `{column}` must hold one class for each image, not a list.")
        values = self.rows.distinct(column)
        if any(isinstance(value, str) for value in values):
            self.numbers, self.classes = number_names(values)
            self.numbered = self.classes is None
            return
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        self.classes = described.get("info", {}).get("features", {}).get(column, {}).get("names")

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        return [self._row(*pair) for pair in zip(ids, self.rows.read(ids), strict=True)]

    def _row(self, position: int, record: Record) -> InputRow:
        image = record[self.image]
        image = image["bytes"] if isinstance(image, dict) else image
        label = record[self.label] if self.label else None
        columns = {"label": self.numbers.get(label) if isinstance(label, str) else class_number(label)}
        columns |= {name: record[own] for name, own in self.others.items()}
        return InputRow(position, image or Failure("the row holds no image bytes"), columns)


def _is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())
