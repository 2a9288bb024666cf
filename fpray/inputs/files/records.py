"""A user's table as rows of named cells."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from fpray.core.work import Columns, Record


class Records:
    """Rows that the caller holds. Those of files are `JoinedFiles`."""

    written: Collection[str] = ()
    """The columns whose cells are text, whatever they stand for."""
    semicolons = False
    """Semicolons separate its cells. Spreadsheets write them where the comma is the decimal sign."""
    is_in_a_store = False
    """Its rows are fetched from object storage as they are read."""

    def __init__(self, rows: Sequence[Record], types: Columns) -> None:
        self.rows = rows
        self.types = types

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, ids: Sequence[int]) -> list[Record]:
        """Gives the records at these positions."""
        return [self.rows[position] for position in ids]

    def values_in(self, column: str) -> Iterable[Any]:
        """Gives each value of a column at least once, without reading the other columns."""
        return (record.get(column) for record in self.rows)

    def whole_columns(self, names: Sequence[str]) -> Iterator[Any]:
        """Gives the cells of each of these columns, as a series of pandas."""
        import pandas as pd

        return (pd.Series([record.get(name) for record in self.rows], name=name, dtype=object) for name in names)

    def require(self, *names: str | None) -> None:
        """Refuses any of these columns that has a fault. One in a column that the job doesn't use does no harm."""

    def agree_on_order(self, names: Sequence[str]) -> bool:
        """Do all files and records have these columns in this order?"""
        return True

    def class_names(self, column: str) -> list[str] | None:
        """The names that Hugging Face's `datasets` has recorded for a column of class numbers."""
        return None
