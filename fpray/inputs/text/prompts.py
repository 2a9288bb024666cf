"""Prompts for a language model, with optional answers and categories. All three stay text."""

from collections.abc import Sequence
from pathlib import Path

from fpray.core.work import InputRow, Record
from fpray.inputs.cells import as_plain_text
from fpray.inputs.files.opening import open_records
from fpray.inputs.files.records import Records
from fpray.inputs.roles import OtherColumns, Renamed, find_column, need_column, renamed_columns
from fpray.inputs.settings import Data
from fpray.inputs.source import Source

OPTIONAL_ROLES = ("answer", "category")
ROLES = ("prompt", *OPTIONAL_ROLES)


class Prompts(Source):
    """Records whose input is a prompt. Each row has an `answer` and a `category`, which are None if it lacks them."""

    def __init__(self, records: Records, renamed: Renamed) -> None:
        names = list(records.types)
        self.records = records
        self.prompt_column = need_column("prompt", names, renamed, "prompts")
        self.optional_columns = {role: find_column(role, names, renamed, f"{role}s") for role in OPTIONAL_ROLES}
        in_use = {self.prompt_column, *self.optional_columns.values()}
        records.require(*in_use)
        self.others = OtherColumns(records.types, in_use, reserved=(*ROLES, "label"))
        self.columns = dict.fromkeys(OPTIONAL_ROLES, str) | self.others.types

    def __len__(self) -> int:
        return len(self.records)

    @property
    def is_in_a_store(self) -> bool:
        return self.records.is_in_a_store

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        records = self.records.read(ids)
        return [self._row(position, record) for position, record in zip(ids, records, strict=True)]

    def _row(self, position: int, record: Record) -> InputRow:
        columns = {}
        for role, column in self.optional_columns.items():
            text = as_plain_text(record.get(column or ""), role) or ""
            columns[role] = text.strip() or None
        columns |= self.others.cells(record)
        prompt = as_plain_text(record.get(self.prompt_column), "prompt")
        return InputRow(position, prompt, columns)


def held_prompts(prompts: Sequence[str | None], answers: Sequence[str | None]) -> Prompts:
    """Makes a source of prompts that the caller holds."""
    rows = [{"prompt": prompt, "answer": answer} for prompt, answer in zip(prompts, answers, strict=True)]
    return Prompts(Records(rows, {"prompt": str, "answer": str}), renamed={})


def open_prompts(data: Data, folder: Path, default_split: str = "test") -> Prompts:
    """Opens the prompts that a job's `data` names. A relative path starts at `folder`."""
    records = open_records(data, folder, [*ROLES, "prompts", "answers"], default_split, most_rows=data.limit)
    return Prompts(records, renamed_columns(data, *ROLES))
