"""What every source of inputs offers, and what can be learnt from one in a single pass."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fpray.core.work import Columns, InputRow
from fpray.inputs.numbering import Numbering

ROWS_AT_A_TIME = 256
"""How many rows a pass over a source holds in memory."""


class Source(ABC):
    """Numbered rows. A source is light enough to pickle until it is read."""

    columns: Columns
    """The types of each row's `columns`: ours, or Arrow's."""
    numbering: Numbering = Numbering()
    """How the data's labels became the numbers in the column `label`."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, ids: Sequence[int]) -> list[InputRow]:
        """Gives the rows at these positions, which must rise."""

    @property
    def classes(self) -> Sequence[str] | None:
        """The names of the classes that its labels number, if it has names."""
        return self.numbering.classes

    @property
    def digests(self) -> dict[str, str]:
        """Hashes of whatever decides results beyond the rows that are read. The keys are what messages call them."""
        return {}

    def scan(self, ids: Sequence[int]) -> Iterator[InputRow]:
        """Gives the same rows as `read`, but holds only a few at a time."""
        for start in range(0, len(ids), ROWS_AT_A_TIME):
            yield from self.read(ids[start : start + ROWS_AT_A_TIME])


class Survey(NamedTuple):
    """What one pass over some rows has shown."""

    digest: str
    """A hash of the rows' content, whatever file holds them."""
    labels: set[int]
    """The labels that occur."""
    unlabelled: int | None
    """The id of the first row without a label."""


def survey(rows: Iterable[InputRow]) -> Survey:
    """Hashes the rows, and notes their labels."""
    digest = hashlib.sha256()
    labels = set()
    first_unlabelled = None
    for row in rows:
        # This goes into experiments' ids. So neither it, nor the order and types of `row.columns`, may ever change.
        form, content = _form_and_content(row.input)
        digest.update(f"{row.id} {form} {len(content)} {row.columns!r}".encode())
        digest.update(content)

        label = row.columns.get("label")
        if label is not None:
            labels.add(label)
        elif first_unlabelled is None:
            first_unlabelled = row.id
    return Survey(digest.hexdigest(), labels, first_unlabelled)


def _form_and_content(stored: Any) -> tuple[str, bytes]:
    if isinstance(stored, np.ndarray):
        return f"{stored.dtype}{stored.shape}", stored.tobytes()
    if isinstance(stored, bytes):
        return "", stored
    return "", repr(stored).encode()
