"""Rows are types. A table's columns are the fields of a dataclass, each with its meaning in a docstring.

The Arrow schema and the manual's tables follow from those declarations, and an unknown column is an error.
"""

from collections.abc import Iterable, Set
from dataclasses import Field, dataclass, field, fields
from enum import Enum, auto
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from fpray.core.work import Columns, Record

# Lists that are held as arrays. The second argument is the column's type.
Mask = Annotated[NDArray[np.bool_], list[bool]]
Integers = Annotated[NDArray[np.int64], list[int]]
Numbers = Annotated[NDArray[np.floating[Any]], list[float]]


class Stored(Enum):
    """When a field of a row is a column of its table."""

    ALWAYS = auto()
    ON_REQUEST = auto()
    NEVER = auto()


def on_request() -> Any:
    """Declares a column that only some experiments have: those whose plan requests it."""
    return field(default=None, metadata={"stored": Stored.ON_REQUEST})


def everywhere(**options: Any) -> Any:
    """Declares a column that every run's view has, and that is NULL under another family.

    So a query that reads it works on any run. `options` are those of `field`.
    """
    return field(metadata={"everywhere": True}, **options)


def unstored(**options: Any) -> Any:
    """Declares a field that is of use while the row is made, and is no column. `options` are those of `field`."""
    return field(metadata={"stored": Stored.NEVER}, **options)


@dataclass(kw_only=True)
class Row:
    """One row of a stored table. Every table also has the column `experiment`, which the runner fills in."""

    table: ClassVar[str]
    """The name of the table, and so of its view and its folder."""
    in_every_run: ClassVar[bool] = False
    """Every run has a view of the table, which is empty where the run doesn't store it."""
    replayed_by: ClassVar[str | None] = None
    """The column that tells one input's rows apart. `verify` compares the tables that name one."""
    state: ClassVar[tuple[str, ...]] = ()
    """The columns that the others follow from. Where several differ from a replay's, `verify` names these."""
    bulky: ClassVar[tuple[str, ...]] = ()
    """The columns that are too long to print."""

    def cells(self) -> dict[str, Any]:
        """A copy of its values, by the names of their columns."""
        return vars(self).copy()

    @classmethod
    def left_out_of(cls, cells: Record) -> tuple[str, ...]:
        """The columns that are NULL in this row only because they would be too large or too slow to give."""
        return ()


def column_name(declared: Field[Any]) -> str:
    """A column that is named like a keyword, such as `class`, has a field that ends in an underscore."""
    return declared.name.removesuffix("_")


def declared_columns(row_type: type[Row], stored: Stored = Stored.ALWAYS) -> Columns:
    """The types of a row's fields, of those that are `stored` so, in the order of their declaration."""
    annotations = get_type_hints(row_type, include_extras=True)
    chosen = [declared for declared in fields(row_type) if declared.metadata.get("stored", Stored.ALWAYS) is stored]
    return {column_name(declared): _column_type(annotations[declared.name]) for declared in chosen}


@cache
def columns_on_request(row_type: type[Row]) -> frozenset[str]:
    """The names of the columns that only some experiments have."""
    return frozenset(declared_columns(row_type, Stored.ON_REQUEST))


def columns_everywhere(row_type: type[Row]) -> Columns:
    """Those of a row's columns that every run's view has."""
    columns = declared_columns(row_type)
    if row_type.in_every_run:
        return columns
    names = [column_name(declared) for declared in fields(row_type) if declared.metadata.get("everywhere")]
    return {name: columns[name] for name in names}


def _column_type(annotation: Any) -> Any:
    if get_origin(annotation) in (Union, UnionType):  # Any column can be NULL.
        annotation, *_ = (option for option in get_args(annotation) if option is not NoneType)
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    return annotation


class UnknownColumnError(TypeError):
    """A row has a value for which its table has no column. That is a fault of the code, and never of a job."""


@dataclass(frozen=True)
class Table:
    """The columns that one table has in one experiment."""

    row_type: type[Row]
    requested: tuple[str, ...] = ()
    """Those of the row type's `on_request` columns that it has."""
    added: Columns = field(default_factory=dict)
    """Columns that are named by the job, and so can't be fields."""

    @property
    def name(self) -> str:
        return self.row_type.table

    @cached_property
    def columns(self) -> Columns:
        """Their types, in the order in which they are stored."""
        declared = declared_columns(self.row_type) | declared_columns(self.row_type, Stored.ON_REQUEST)
        refuse_unknown(self.name, self.requested, declared.keys())
        requested = {name: declared[name] for name in self.requested}
        return declared_columns(self.row_type) | requested | self.added

    @cached_property
    def known(self) -> frozenset[str]:
        """The names of all the cells that a row may have, stored or not."""
        return frozenset(column_name(declared) for declared in fields(self.row_type)) | self.added.keys()


def refuse_unknown(table: str, names: Iterable[str], known: Set[str]) -> None:
    """Unchecked, a misspelt column would be left out, and the right one would be NULL without a word."""
    unknown = set(names) - known
    if unknown:
        raise UnknownColumnError(f"The table `{table}` has no column `{min(unknown)}`.")
