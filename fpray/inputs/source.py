"""What every source of inputs offers, and what can be learnt from one in a single pass."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fpray.core.work import Columns, InputRow
from fpray.inputs.numbering import NO_LABEL, Numbering

ROWS_AT_A_TIME = 256
"""How many rows a pass over a source holds in memory."""


class Source(ABC):
    """Numbered rows. A source is light enough to pickle until it is read."""

    columns: Columns
    """The types of each row's `columns`: ours, or Arrow's."""
    own_columns: Collection[str] = ("label",)
    """Those of them that are fpray's and not the user's, and so keep their names in `traces`."""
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

    @property
    def as_opened(self) -> "Source":
        """The whole source, before its labels were matched or a sample was drawn of it."""
        return self

    @property
    def is_in_a_store(self) -> bool:
        """Does `read` fetch just the wanted rows from object storage, so that many machines can share the reading?"""
        return self.as_opened is not self and self.as_opened.is_in_a_store

    def position_of(self, input_id: int) -> int:
        """Gives the position that one of these rows has in the source `as_opened`."""
        return input_id

    def id_at(self, position: int) -> int:
        """Gives the id that a row of the source `as_opened` has here."""
        return position

    def labels_at(self, ids: Sequence[int]) -> list[int | None]:
        """Gives the labels of the rows at these positions, which must rise."""
        return [row.columns.get("label") for row in self.scan(ids)]

    def scan(self, ids: Sequence[int]) -> Iterator[InputRow]:
        """Gives the same rows as `read`, but holds only a few at a time."""
        for start in range(0, len(ids), ROWS_AT_A_TIME):
            yield from self.read(ids[start : start + ROWS_AT_A_TIME])


class Survey(NamedTuple):
    """What one pass over some rows has shown."""

    digest: str
    """A hash of the rows' content, whatever file holds them."""
    labels: list[int | None]
    """Each row's label."""


def survey(rows: Iterable[InputRow], is_transparent: Callable[[Any], bool] | None = None) -> Survey:
    """Hashes the rows, and notes their labels. Where they may be images, `is_transparent` tells that of an input."""
    digest = hashlib.sha256()
    labels = []
    has_transparency = False
    for row in rows:
        label = row.columns.get("label")
        labels.append(label)

        # This goes into experiments' ids. So neither it, nor the order and types of `row.columns`, may ever change.
        columns = row.columns | {"label": None} if label == NO_LABEL else row.columns
        form, content = _form_and_content(row.input)
        digest.update(f"{row.id} {form} {len(content)} {columns!r}".encode())
        digest.update(content)
        if is_transparent and not has_transparency:
            has_transparency = is_transparent(row.input)

    if has_transparency:  # What is put behind an image decides results as much as the image does.
        digest.update(b"on white")
    return Survey(digest.hexdigest(), labels)


def _form_and_content(stored: Any) -> tuple[str, bytes]:
    if isinstance(stored, np.ndarray):
        return f"{stored.dtype}{stored.shape}", stored.tobytes()
    if isinstance(stored, bytes):
        return "", stored
    return "", repr(stored).encode()
