"""What every source of inputs offers, and what can be learnt from one in a single pass."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from fpray.core.errors import JobError, nearest
from fpray.core.work import Columns, InputRow

CHUNK = 256
"""Rows held at a time by a pass over a source."""


class Source(ABC):
    """Numbered rows. A source is light enough to pickle until it is read."""

    columns: Columns
    """The types of each row's `columns`: ours, or Arrow's."""
    classes: Sequence[str] | None = None
    """The names that its labels number, if it has names."""
    numbered: bool = True
    """Are the labels' numbers the data's own, or just the alphabetical order of `classes`?"""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, ids: Sequence[int]) -> list[InputRow]:
        """The rows at these positions, which must rise."""

    @property
    def digests(self) -> dict[str, str]:
        """Hashes of whatever decides results beyond the rows that are read, by what messages call it."""
        return {}

    def scan(self, ids: Sequence[int]) -> Iterator[InputRow]:
        for start in range(0, len(ids), CHUNK):
            yield from self.read(ids[start : start + CHUNK])


class Survey(NamedTuple):
    digest: str
    labels: set[int]
    unlabelled: int | None
    """The first row without a label."""


def survey(rows: Iterable[InputRow]) -> Survey:
    """A hash of the rows' content, whatever file holds them, and the labels that occur."""
    digest, labels = hashlib.sha256(), dict[Any, int]()
    for row in rows:
        if isinstance(row.input, np.ndarray):
            form, content = f"{row.input.dtype}{row.input.shape}", row.input.tobytes()
        else:
            form, content = "", row.input if isinstance(row.input, bytes) else repr(row.input).encode()
        digest.update(f"{row.id} {form} {len(content)} {row.columns!r}".encode())
        digest.update(content)
        labels.setdefault(row.columns.get("label"), row.id)
    return Survey(digest.hexdigest(), labels.keys() - {None}, labels.get(None))


def find_column(role: str, names: Sequence[str], renamed: dict[str, str], *usual: str) -> str | None:
    """The column that plays `role`: the one the job names, or one with a usual name in any case."""
    by_lower_case = {name.lower(): name for name in names} | {name: name for name in names}
    if role in renamed:
        if not (name := by_lower_case.get(renamed[role], by_lower_case.get(renamed[role].lower()))):
            hint = nearest(renamed[role], names)
            raise JobError(f"data.columns.{role}: the data has no column `{renamed[role]}`. {hint}")
        return name
    return next((by_lower_case[name] for name in (role, *usual) if name in by_lower_case), None)


def need_column(role: str, names: Sequence[str], renamed: dict[str, str], *usual: str) -> str:
    if (name := find_column(role, names, renamed, *usual)) is None:
        raise JobError(
            f"data.source: there is no `{role}` column, only: {', '.join(names)}. "
            f"Name it with `data.columns: {{{role}: NAME}}`."
        )
    return name


def class_number(value: Any) -> int | None:
    """A numeric label as a class. NaN and -1 (Hugging Face's mark) mean that there is none."""
    if value is None or value != value or value == -1:
        return None
    if not isinstance(value, int | float | Decimal) or value % 1 != 0:
        raise JobError(f"data.source: the label {value!r} is not a whole number. Labels must be classes.")
    return int(value)
