"""All that a report knows of a run: its views, and its family's pictures."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from importlib import import_module
from typing import Any

from fpray.core.work import Record
from fpray.families import FAMILIES
from fpray.families.pictures import Figure, Listing
from fpray.store.views import query_text


class Views:
    def __init__(self, sql: Callable[[str], Any], title: str) -> None:
        self.title = title
        self.query: Callable[[str], list[Record]] = lru_cache(maxsize=64)(
            lambda text: sql(text).to_arrow_table().to_pylist()
        )

    @cached_property
    def experiments(self) -> list[Record]:
        return self.query("FROM experiments ORDER BY position")

    @cached_property
    def tables(self) -> set[str]:
        return {row["name"] for row in self.query("SHOW TABLES")}

    def pictures(self, experiment: Record) -> Any:
        return import_module(f"{FAMILIES[experiment['kind']]}.pictures")

    def named(self, name: str, title: str, note: str = "") -> Figure:
        sql = query_text(name)
        return Figure(title, Listing(self.query(sql)), sql, note)
