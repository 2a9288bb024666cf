"""Which of the data's columns plays which role, such as `image` or `label`, and what becomes of the others."""

from collections.abc import Collection, Sequence

from fpray.core.errors import JobError, nearest
from fpray.core.work import Columns, Record
from fpray.inputs.cells import as_text, storable
from fpray.inputs.settings import Data

Renamed = dict[str, str]
"""A job's `data.columns`: the data's name for the column of each role."""
ROLES_IN_EXAMPLE = 2


def renamed_columns(data: Data, *roles: str) -> Renamed:
    """Gives the job's `data.columns`, which may name only these roles."""
    renamed = data.columns or {}
    unknown_roles = renamed.keys() - set(roles)
    if unknown_roles:
        example = ", ".join(f"{role}: YOURS" for role in roles[:ROLES_IN_EXAMPLE])
        raise JobError(f"data.columns: `{min(unknown_roles)}` is not ours. Write `{{{example}}}`.")
    return renamed


def find_column(role: str, names: Sequence[str], renamed: Renamed, *usual_names: str) -> str | None:
    """Finds the column that plays a role: the one that the job names, or else one with a usual name, in any case."""
    # An exact spelling goes before one that differs in case.
    by_spelling = {name.lower(): name for name in names} | {name: name for name in names}
    if role in renamed:
        wanted = renamed[role]
        column = by_spelling.get(wanted) or by_spelling.get(wanted.lower())
        if not column:
            raise JobError(f"data.columns.{role}: the data has no column `{wanted}`. {nearest(wanted, names)}")
        return column
    for usual_name in (role, *usual_names):
        if usual_name in by_spelling:
            return by_spelling[usual_name]
    return None


def need_column(role: str, names: Sequence[str], renamed: Renamed, *usual_names: str) -> str:
    """Does as `find_column`, but refuses data that has no such column."""
    column = find_column(role, names, renamed, *usual_names)
    if column is None:
        raise JobError(
            f"data.source: there is no `{role}` column, only: {', '.join(names)}. "
            f"Name it with `data.columns: {{{role}: NAME}}`."
        )
    return column


class OtherColumns:
    """The data's columns that play no role. They are passed on to the results, in the data's order.

    One that is called like a `reserved` column of ours is passed on as `data_NAME`.
    """

    def __init__(self, types: Columns, in_use: Collection[str | None], reserved: Collection[str] = ("label",)) -> None:
        self.types: Columns = {}
        self._name_in_data: dict[str, str] = {}
        for name, column_type in types.items():
            if name not in in_use:
                passed_on_as = f"data_{name}" if name in reserved else name
                self.types[passed_on_as] = column_type
                self._name_in_data[passed_on_as] = name

    def cells(self, record: Record) -> Record:
        """Gives their values in one of the data's rows."""
        cells = {}
        for name, name_in_data in self._name_in_data.items():
            cell = record.get(name_in_data)
            # Arrow's types are kept. `str` is the type of a column that has none of its own, and may hold anything.
            cells[name] = storable(as_text(cell)) if self.types[name] is str else cell
        return cells
