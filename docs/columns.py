"""Writes the manual's tables of columns from the row types: `python docs/columns.py`. A test holds them to it.

A page asks for a table with the two lines `<!-- columns: MODULE.CLASS -->` and `<!-- end -->`.
"""

import ast
import inspect
import re
from dataclasses import fields
from importlib import import_module
from itertools import pairwise
from pathlib import Path

from fpray.core.rows import Row, Stored, column_name, declared_columns

PAGES = sorted(Path(__file__).parent.glob("*.md"))
PLACE = re.compile(r"(<!-- columns: ([\w.]+) -->\n).*?(<!-- end -->)", re.DOTALL)
SQL_TYPES = {bool: "boolean", int: "integer", float: "float", str: "text", bytes: "bytes"}


def row_type_named(dotted_name: str) -> type[Row]:
    module, _, name = dotted_name.rpartition(".")
    return getattr(import_module(module), name)


def meanings(row_type: type[Row]) -> dict[str, str]:
    """The docstring of each column that this very class declares. A column without one is an error."""
    (definition,) = ast.parse(inspect.getsource(row_type)).body
    names = {declared.name: column_name(declared) for declared in fields(row_type)}
    unstored = declared_columns(row_type, Stored.NEVER)
    by_column = {}
    for statement, following in pairwise([*definition.body, None]):
        if not isinstance(statement, ast.AnnAssign) or statement.target.id in unstored:
            continue
        if not isinstance(following, ast.Expr):
            raise ValueError(f"{row_type.__name__}.{statement.target.id} doesn't say what it means.")
        by_column[names[statement.target.id]] = " ".join(following.value.value.split())
    return by_column


def table(row_type: type[Row]) -> str:
    types = declared_columns(row_type) | declared_columns(row_type, Stored.ON_REQUEST)
    lines = [f"| in `{row_type.table}` | type | means |", "| --- | --- | --- |"]
    for column, meaning in meanings(row_type).items():
        lines.append(f"| `{column}` | {type_name(types[column])} | {meaning} |")
    return "\n".join(lines) + "\n"


def type_name(column_type: type) -> str:
    if column_type in SQL_TYPES:
        return SQL_TYPES[column_type]
    return f"list of {SQL_TYPES[column_type.__args__[0]]}"


def with_tables(page: str) -> str:
    """The page with each table that it asks for written anew."""
    return PLACE.sub(lambda place: place[1] + table(row_type_named(place[2])) + place[3], page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
