"""All that a report knows of a run: its views, and its family's pictures."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

from fpray.analysis.connection import OpenedRun, connect
from fpray.analysis.queries import query_text
from fpray.core.work import Record
from fpray.families import family
from fpray.families.pictures import Figure, Listing, Pictures
from fpray.report.paths import shortened, shortened_apart
from fpray.store.views import materialize, seal

REMEMBERED_QUERIES = 64
IN_MEMORY = "traced in memory"


class Views:
    """A run's queries as rows. A page asks many of them twice, so the last results are remembered.

    Titles, names and errors have their absolute paths cut short.
    """

    def __init__(self, runs: Sequence[OpenedRun]) -> None:
        titles = shortened_apart([run.title or IN_MEMORY for run in runs])
        self.title = ", ".join(titles)
        self._connection = connect([_without_paths(run, title) for run, title in zip(runs, titles, strict=True)])
        # A report's queries are made from what a run holds, and that may come from anybody.
        seal(self._connection)
        self._rows = lru_cache(maxsize=REMEMBERED_QUERIES)(self._fetch)

    def _fetch(self, sql: str) -> list[Record]:
        rows: list[Record] = self._connection.sql(query_text(sql)).to_arrow_table().to_pylist()
        for row in rows:
            if isinstance(row.get("error"), str):
                row["error"] = shortened(row["error"])
        return rows

    def remember_summary(self) -> None:
        """Work the summary out once, for all the queries that build on it."""
        materialize(self._connection, "_summary")

    def query(self, sql: str) -> list[Record]:
        """The rows that SQL text or a named query gives."""
        return self._rows(sql)

    def named(self, name: str, title: str, note: str = "") -> Figure:
        """A named query's result, as a table."""
        return Figure(title, Listing(_with_short_paths(self.query(name))), query_text(name), note)

    @cached_property
    def experiments(self) -> list[Record]:
        return self.query("FROM experiments ORDER BY position")

    @cached_property
    def has_samples(self) -> bool:
        """Does the run keep some of its inputs as images?"""
        return any(row["name"] == "samples" for row in self.query("SHOW TABLES"))


def _without_paths(run: OpenedRun, title: str) -> OpenedRun:
    """The settings keep theirs, by which queries tell sources apart. The page shortens them as it shows them."""
    entries = run.manifest.experiments
    names = shortened_apart([entry.name for entry in entries.values()])
    renamed = {}
    for (key, entry), name in zip(entries.items(), names, strict=True):
        explainer = entry.facts.explainer and shortened(entry.facts.explainer)
        renamed[key] = replace(entry, name=name, facts=replace(entry.facts, explainer=explainer))
    return OpenedRun(title, replace(run.manifest, experiments=renamed), run.tables)


def _with_short_paths(rows: list[Record]) -> list[Record]:
    """A table can show settings, such as a model's source."""
    short_rows = [dict(row) for row in rows]
    for column in rows[0] if rows else ():
        with_text = [row for row in short_rows if isinstance(row[column], str)]
        for row, text in zip(with_text, shortened_apart([row[column] for row in with_text]), strict=True):
            row[column] = text
    return short_rows


def pictures_of(experiment: Record) -> Pictures:
    """What this experiment's family draws."""
    return family(experiment["kind"]).pictures
