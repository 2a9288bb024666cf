"""What the functions of `api.py` return: a run's views, and its pictures.

The report's modules are imported when they are needed, as matplotlib is slow to load.
"""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fpray.analysis.connection import OpenedRun, connect
from fpray.analysis.queries import query_text
from fpray.core.work import Record
from fpray.report.views import IN_MEMORY, Views
from fpray.report.writing import replace_file, write_named
from fpray.store.folder import REPORT
from fpray.store.manifest import Manifest
from fpray.store.remote import open_folder
from fpray.store.status import status
from fpray.store.views import Connection, Relation

if TYPE_CHECKING:
    from fpray.report.shown import Shown

NOTEBOOK_HEIGHT = 800
Location = str | PathLike[str]


class Results:
    """The views `experiments`, `traces`, `steps` and `controls`, and whatever else the family stores."""

    def __init__(self, *runs: OpenedRun) -> None:
        self._runs = runs
        self.title = ", ".join(run.title or IN_MEMORY for run in runs)

    @cached_property
    def connection(self) -> Connection:
        """DuckDB's, with those views."""
        return connect(self._runs)

    def sql(self, query: str | Path, params: Any = None) -> Relation:
        """A DuckDB relation from SQL text, a .sql file, or a name such as `summary`."""
        return self.connection.sql(query_text(query), params=params)

    def show(self, input_id: int) -> "Shown":
        """One input's traces. They draw themselves in a notebook, and `.save(FILE)` writes them for a paper."""
        from fpray.report.shown import Shown

        return Shown(self._views, input_id)

    def html(self) -> str:
        """The report, as a page that needs no other file."""
        from fpray.report.page import page

        return page(self._views)

    def figures(self, folder: Location, format: str = "pdf") -> list[Path]:
        """Write the report's charts and galleries as `png`, `svg` or `pdf`."""
        from fpray.report.page import save_all

        return save_all(self._views, Path(folder), format)

    @cached_property
    def _views(self) -> Views:
        return Views(self._runs)

    def _repr_html_(self) -> str:
        from fpray.report.page import in_notebook

        return in_notebook(self.html(), NOTEBOOK_HEIGHT)


class Run(Results):
    """A run folder as it stood when it was opened, with any others that it is compared with."""

    def __init__(self, location: Location, *others: Location) -> None:
        folders = [open_folder(each_location) for each_location in (location, *others)]
        self._manifests = {folder: Manifest.need(folder) for folder in folders}
        self.folder = folders[0]
        self.manifest = self._manifests[self.folder]
        super().__init__(*(OpenedRun.in_folder(folder, manifest) for folder, manifest in self._manifests.items()))

    def __repr__(self) -> str:
        return f"<Run {self.title}>"

    @property
    def finished(self) -> bool:
        """Is every input of every experiment committed?"""
        return not any(manifest.missing(key) for manifest in self._manifests.values() for key in manifest.experiments)

    def status(self) -> list[Record]:
        """How far each experiment has come, and how fast."""
        return [row for folder, manifest in self._manifests.items() for row in status(manifest, folder.in_use())]

    def report(self, file: Location | None = None) -> str:
        """Write the page, by default as `report.html` in the run's folder, and say where."""
        content = self.html().encode()
        if file:
            return str(write_named(Path(file), content))
        is_in_object_storage = self.folder.system is not None
        if is_in_object_storage:
            self.folder.write(REPORT, content)
            return f"{self.folder}/{REPORT}"
        # Not through the folder, whose way of writing is for the one driver that may be at work there.
        return str(replace_file(Path(self.folder.path(REPORT)), content))

    def damaged(self) -> list[str]:
        """The parts whose bytes are not those that were committed. This reads them all."""
        return [f"{folder}/{file}" for folder, manifest in self._manifests.items() for file in manifest.damaged(folder)]


class Traced(Results):
    """What `trace` returns. `traces` and `steps` are Arrow tables."""

    def __init__(self, manifest: Manifest, tables: dict[str, pa.Table]) -> None:
        super().__init__(OpenedRun.in_memory(manifest, tables))
        self.traces = tables["traces"]
        self.steps = tables["steps"]
