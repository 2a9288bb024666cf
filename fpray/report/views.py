"""All that a report knows of a run: its views, and its family's pictures."""

from collections.abc import Callable
from functools import cached_property, lru_cache

from fpray.analysis.queries import query_text
from fpray.core.work import Record
from fpray.families import family
from fpray.families.pictures import Figure, Listing, Pictures
from fpray.store.views import Relation

REMEMBERED_QUERIES = 64


class Views:
    """A run's queries as rows. A page asks many of them twice, so the last results are remembered."""

    def __init__(self, sql: Callable[[str], Relation], title: str) -> None:
        self.title = title
        self._rows = lru_cache(maxsize=REMEMBERED_QUERIES)(lambda text: sql(text).to_arrow_table().to_pylist())

    def query(self, sql: str) -> list[Record]:
        """The rows that SQL text or a named query gives."""
        return self._rows(sql)

    def named(self, name: str, title: str, note: str = "") -> Figure:
        """A named query's result, as a table."""
        return Figure(title, Listing(self.query(name)), query_text(name), note)

    @cached_property
    def experiments(self) -> list[Record]:
        return self.query("FROM experiments ORDER BY position")

    @cached_property
    def has_samples(self) -> bool:
        """Does the run keep some of its inputs as images?"""
        return any(row["name"] == "samples" for row in self.query("SHOW TABLES"))


def pictures_of(experiment: Record) -> Pictures:
    """What this experiment's family draws."""
    return family(experiment["kind"]).pictures
