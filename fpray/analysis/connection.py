"""A connection to one run or several, with all the views and macros that the named queries need."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import pyarrow as pa

from fpray.analysis.corrections import correct_views
from fpray.analysis.queries import definitions
from fpray.analysis.rows import ExperimentRow, experiment_rows
from fpray.core.rows import columns_everywhere, declared_columns
from fpray.core.work import Columns
from fpray.families import all_families
from fpray.recursion.rows import ControlRow, LiftRow, TraceRow
from fpray.store import views
from fpray.store.folder import Folder
from fpray.store.manifest import Manifest
from fpray.store.schema import conform, schema_of, stored_schema, widened


class OpenedRun(NamedTuple):
    """A run's manifest and its tables, which have at least the columns that every run has."""

    title: str | None
    """Its folder. A run in memory has none."""
    manifest: Manifest
    tables: views.ArrowTables

    @classmethod
    def in_folder(cls, folder: Folder, manifest: Manifest) -> Self:
        """The parts that this manifest lists."""
        schemas = widened(manifest.schemas, _expected_schemas())
        return cls(str(folder), manifest, views.committed(folder, manifest, schemas))

    @classmethod
    def in_memory(cls, manifest: Manifest, tables: dict[str, pa.Table]) -> Self:
        """Tables that were never written."""
        schemas = widened(manifest.schemas, _expected_schemas())
        whole = {name: conform(tables.get(name, pa.table({})), schema) for name, schema in schemas.items()}
        return cls(None, manifest, whole)


def connect(runs: Sequence[OpenedRun]) -> views.Connection:
    """One view for each table of these runs together, with `experiments` and all that is defined on them."""
    connection = views.connect([run.tables for run in runs])
    correct_views(connection, {run.manifest.kind for run in runs})
    cells = [row.cells() for row in _experiments(runs)]
    experiments = pa.Table.from_pylist(cells, schema_of(declared_columns(ExperimentRow)))
    views.add_table(connection, ExperimentRow.table, experiments, json_columns=["settings", "versions"])
    for sql in definitions({run.manifest.kind for run in runs}):
        connection.execute(sql)
    return connection


def shared_columns() -> dict[str, Columns]:
    """By table, the columns that some family declares for every run."""
    by_table: dict[str, Columns] = defaultdict(dict)
    for family in all_families().values():
        for row_type in family.rows:
            if columns := columns_everywhere(row_type):
                by_table[row_type.table] |= columns
    return dict(by_table)


def _expected_schemas() -> dict[str, pa.Schema]:
    """What the named queries ask of any run. Where a run lacks these columns, they are NULL."""
    by_table = shared_columns()
    by_table[ControlRow.table] = declared_columns(TraceRow) | declared_columns(ControlRow)
    by_table[LiftRow.table] = declared_columns(LiftRow)
    return {name: stored_schema(columns) for name, columns in by_table.items()}


def _experiments(runs: Sequence[OpenedRun]) -> list[ExperimentRow]:
    rows: list[ExperimentRow] = []
    for number, run in enumerate(runs):
        for row in experiment_rows(run.title, run.manifest):
            row.position = len(rows)
            if len(runs) > 1:
                row.experiment = views.id_prefix(number) + row.experiment
                row.name = f"{run.title}: {row.name}"
            rows.append(row)
    return rows
