"""The SQL that comes with fpray: the files of this package, and those in each family's `sql/`.

A file whose name starts with a letter is a named query. `_views.sql` is run in every connection. The `PARTS` are
how a general query gets what only a family can know: each family may have a file of that name, this package has
the one for those that don't, and a view of that name holds them all.
"""

from collections.abc import Collection, Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from fpray.core.errors import JobError, nearest
from fpray.families import all_families
from fpray.families.picturing import literal

GENERAL = files(__package__)
VIEWS = "_views"
PARTS = ("_summary", "_controls", "_fixed_points", "_advice", "_errors", "_bundles")


def named_queries() -> dict[str, Traversable]:
    """Each named query's file, in the order of their names."""
    by_name = {}
    for folder in _sql_folders():
        for file in folder.iterdir():
            if file.name.endswith(".sql") and not file.name.startswith("_"):
                by_name[file.name.removesuffix(".sql")] = file
    return dict(sorted(by_name.items()))


def query_text(query: str | Path) -> str:
    """SQL as it stands, or from a .sql file, or by its name."""
    if isinstance(query, Path) or query.lower().endswith(".sql"):
        try:
            return Path(query).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise JobError(f"{query} can't be read as UTF-8 text: {error}") from error
    if len(query.split()) > 1:
        return query
    named = named_queries()
    if query not in named:
        raise JobError(f"`{query}` is neither SQL nor the name of a query. {nearest(query, named)}")
    return _read(named[query])


def definitions(kinds: Collection[str]) -> Iterator[str]:
    """The SQL that makes every macro and view, in order, for a connection to runs of these kinds."""
    for folder in _sql_folders():
        file = folder / f"{VIEWS}.sql"
        if file.is_file():
            yield _read(file)
    for part in PARTS:
        yield f"CREATE VIEW {part} AS {_all_families_part(part, set(kinds))}"


def _all_families_part(part: str, kinds: set[str]) -> str:
    """Every family adds its columns, so that a query has the same ones on any run. Only these kinds add rows."""
    own_parts = {}
    for kind, family in all_families().items():
        for folder in family.sql_folders:
            file = folder / f"{part}.sql"
            if file.is_file():
                own_parts[kind] = _read(file)

    selects = [_of_kinds(_read(GENERAL / f"{part}.sql"), kinds - own_parts.keys())]
    selects += [_of_kinds(sql, kinds & {kind}) for kind, sql in own_parts.items()]
    return "\nUNION ALL BY NAME\n".join(selects)


def _of_kinds(sql: str, kinds: set[str]) -> str:
    if not kinds:
        return f"SELECT * FROM (\n{sql}\n) WHERE false"
    listed = ", ".join(map(literal, sorted(kinds)))
    return (
        f"SELECT * FROM (\n{sql}\n) WHERE experiment IN (SELECT experiment FROM experiments WHERE kind IN ({listed}))"
    )


def _sql_folders() -> list[Traversable]:
    return [GENERAL, *(folder for family in all_families().values() for folder in family.sql_folders)]


def _read(file: Traversable) -> str:
    return file.read_text(encoding="utf-8")
