"""The right values, where a release stored false ones. The views and `verify` both see a run through these.

A family lists such a table in its `corrected_tables`. Its `sql/_corrected_TABLE.sql` makes the rows as they should be
from `_stored_TABLE` and `traces`. That query leaves alone the rows that are right, and those of other families.
"""

from collections.abc import Collection, Mapping
from importlib.resources import files

import pyarrow as pa

from fpray.families import all_families
from fpray.recursion.rows import TraceRow
from fpray.store import views


def correct_views(connection: views.Connection, kinds: Collection[str]) -> None:
    """In a connection to runs of these kinds, put the corrected tables in the place of the stored ones."""
    for kind in sorted(kinds):
        for name, query in _corrections(kind).items():
            views.redefine(connection, name, query)


def corrected(kind: str, stored: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
    """Some inputs' rows by table, as the views show them. Without their `traces`, they stay as they are."""
    tables = dict(stored)
    for name, query in _corrections(kind).items():
        if name in stored and TraceRow.table in stored:
            with views.connect([stored]) as connection:
                views.redefine(connection, name, query)
                viewed = connection.view(name).to_arrow_table()
            # DuckDB has types of its own for some of the data's columns, which no correction touches.
            pairs = zip(viewed.columns, stored[name].columns, strict=True)
            columns = [new if new.type == old.type else old for new, old in pairs]
            tables[name] = pa.table(columns, stored[name].column_names)
    return tables


def _corrections(kind: str) -> dict[str, str]:
    """The query for each table. A run of a family that this fpray doesn't have gets none."""
    family = all_families().get(kind)
    if family is None:
        return {}
    folder = files(family.package) / "sql"
    return {name: (folder / f"_corrected_{name}.sql").read_text(encoding="utf-8") for name in family.corrected_tables}
