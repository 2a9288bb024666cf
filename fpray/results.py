"""What the functions return: a run's views, and its pictures."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fpray.report.views import Views
from fpray.runner.tabulate import EXPECTED
from fpray.store import views
from fpray.store.folder import Folder
from fpray.store.manifest import Manifest
from fpray.store.remote import open_folder
from fpray.store.schema import conform, widened
from fpray.store.status import status

if TYPE_CHECKING:
    from fpray.report.shown import Shown

REPORT = "report.html"
Location = str | PathLike[str]


class Results:
    """The views `experiments`, `traces`, `steps` and `controls`."""

    def __init__(self, *runs: views.Held) -> None:
        self.connection = views.connect(runs)
        self.title = ", ".join(run.title or "traced in memory" for run in runs)

    def sql(self, query: str | Path, params: Any = None) -> views.Relation:
        """A DuckDB relation from SQL text, a .sql file, or a name such as `summary`."""
        return self.connection.sql(views.query_text(query), params=params)

    def show(self, input_id: int) -> "Shown":
        """One input's traces. They draw themselves in a notebook, and `.save(FILE)` writes them for a paper."""
        from fpray.report.shown import Shown

        return Shown(self._source(), input_id)

    def html(self) -> str:
        """The report, as a page that needs no other file."""
        from fpray.report.page import page

        return page(self._source())

    def figures(self, folder: Location, format: str = "pdf") -> list[Path]:
        """Write the report's charts and galleries as `png`, `svg` or `pdf`."""
        from fpray.report.page import save_all

        return save_all(self._source(), Path(folder), format)

    def _source(self) -> Views:
        return Views(self.sql, self.title)

    def _repr_html_(self) -> str:
        from fpray.report.page import in_notebook

        return in_notebook(self.html(), 800)


class Run(Results):
    """A run folder as it stood when it was opened, with any others that it is compared with."""

    def __init__(self, location: Location, *others: Location) -> None:
        self.folders = [open_folder(each) for each in (location, *others)]
        self.manifests = [Manifest.need(folder) for folder in self.folders]
        self.folder, self.manifest = self.folders[0], self.manifests[0]
        super().__init__(*(views.Held(str(f), m, views.committed(f, m, EXPECTED)) for f, m in self._each()))

    def _each(self) -> Iterator[tuple[Folder, Manifest]]:
        return zip(self.folders, self.manifests, strict=True)

    def __repr__(self) -> str:
        return f"<Run {self.title}>"

    @property
    def finished(self) -> bool:
        return not any(manifest.missing(key) for manifest in self.manifests for key in manifest.experiments)

    def status(self) -> list[dict[str, Any]]:
        """How far each experiment has come, and how fast."""
        return [row for folder, manifest in self._each() for row in status(manifest, folder.in_use())]

    def report(self, file: Location | None = None) -> str:
        """Write the page, by default as `report.html` in the run's folder, and say where."""
        content = self.html().encode()
        if file is None and self.folder.system is not None:
            self.folder.write(REPORT, content)
            return f"{self.folder}/{REPORT}"
        from fpray.report.page import write

        # Not through the folder, whose way of writing is for the one driver that may be at work there.
        return str(write(Path(file or self.folder.path(REPORT)), content))

    def damaged(self) -> list[str]:
        """The parts whose bytes are not those that were committed. This reads them all."""
        return [f"{folder}/{file}" for folder, manifest in self._each() for file in manifest.damaged(folder)]


class Traced(Results):
    """What `trace` returns. `traces` and `steps` are Arrow tables."""

    def __init__(self, manifest: Manifest, tables: dict[str, pa.Table]) -> None:
        empty = pa.table({})
        whole = {n: conform(tables.get(n, empty), schema) for n, schema in widened(manifest.schemas, EXPECTED).items()}
        super().__init__(views.Held(None, manifest, whole))
        self.traces, self.steps = tables["traces"], tables["steps"]
