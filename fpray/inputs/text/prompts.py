"""Prompts, with optional answers. All of it stays text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fpray.core.work import InputRow, Record
from fpray.inputs.files.parquet import ParquetRows
from fpray.inputs.files.records import Records, as_text, open_records
from fpray.inputs.settings import Data, renamed_columns
from fpray.inputs.source import Source, find_column, need_column

ROLES = ("prompt", "answer", "category")


class Prompts(Source):
    def __init__(self, records: ParquetRows | Sequence[Record], types: dict[str, Any], renamed: dict[str, str]) -> None:
        self.records, names = Records(records, types), list(types)
        self.prompt = need_column("prompt", names, renamed, "prompts")
        self.roles = {role: find_column(role, names, renamed, f"{role}s") for role in ROLES[1:]}
        others = [name for name in names if name not in (self.prompt, *self.roles.values())]
        self.others = {f"data_{name}" if name in (*ROLES, "label") else name: name for name in others}
        self.columns = dict.fromkeys(self.roles, str) | {name: types[own] for name, own in self.others.items()}

    def __len__(self) -> int:
        return len(self.records.rows)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        return [self._row(*pair) for pair in zip(ids, self.records.read(ids), strict=True)]

    def _row(self, position: int, record: Record) -> InputRow:
        columns = {
            role: (as_text(record.get(own or ""), role) or "").strip() or None for role, own in self.roles.items()
        }
        for name, own in self.others.items():
            columns[name] = as_text(record.get(own)) if self.columns[name] is str else record[own]
        return InputRow(position, as_text(record.get(self.prompt), "prompt"), columns)


def open_prompts(data: Data, folder: Path, default_split: str = "test") -> Prompts:
    records = open_records(data, folder, [*ROLES, "prompts"], default_split)
    return Prompts(records.rows, records.types, renamed_columns(data, *ROLES))
