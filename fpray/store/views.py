"""A run as DuckDB views, and the queries that come with fpray."""

import json
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from fpray.core.errors import JobError, RunError, nearest
from fpray.store.folder import Folder
from fpray.store.manifest import EXPERIMENTS, Manifest
from fpray.store.schema import schema_of, widened

Relation = duckdb.DuckDBPyRelation
QUERY_ERRORS = (duckdb.Error, pa.ArrowException, OSError)
"""What a query can raise: the last two while its rows are being read."""
ANALYSIS = files("fpray.analysis")


def named_queries() -> list[str]:
    names = (file.name for file in ANALYSIS.iterdir())
    return sorted(name.removesuffix(".sql") for name in names if name.endswith(".sql") and name[0] != "_")


def query_text(query: str | Path) -> str:
    """SQL as it stands, or from a .sql file, or by its name."""
    if query in named_queries():
        return (ANALYSIS / f"{query}.sql").read_text(encoding="utf-8")
    if isinstance(query, Path) or query.lower().endswith(".sql"):
        try:
            return Path(query).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise JobError(f"{query} can't be read as UTF-8 text: {error}") from error
    if len(query.split()) < 2:
        raise JobError(f"`{query}` is neither SQL nor the name of a query. {nearest(query, named_queries())}")
    return query


class Held(NamedTuple):
    """A run's results: Arrow tables or data sets, by name."""

    title: str | None
    manifest: Manifest
    tables: dict[str, Any]


def connect(runs: Sequence[Held]) -> duckdb.DuckDBPyConnection:
    """A connection with `experiments`, and a view for each table of these runs together."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "python_enable_replacements": False})
    connection.execute("SET enable_progress_bar = false")
    # Two runs can hold the same experiment, and joins must keep them apart.
    prefixes = [f"{number}:" if len(runs) > 1 else "" for number in range(1, len(runs) + 1)]
    selects = defaultdict(list)
    for number, (run, prefix) in enumerate(zip(runs, prefixes, strict=True)):
        for name, table in run.tables.items():
            connection.register(source := f"{name}_of_run_{number}" if prefix else name, table)
            selects[name].append(f"SELECT * REPLACE ('{prefix}' || experiment AS experiment) FROM {_quoted(source)}")
    for name, own in selects.items() if len(runs) > 1 else ():
        connection.execute(f"CREATE VIEW {_quoted(name)} AS {' UNION ALL BY NAME '.join(own)}")

    rows = [row for run, prefix in zip(runs, prefixes, strict=True) for row in _experiments(run, prefix)]
    rows = [row | {"position": position} for position, row in enumerate(rows)]
    connection.register("described", pa.Table.from_pylist(rows, schema_of(EXPERIMENTS)))
    connection.execute(
        "CREATE TABLE experiments AS "
        "SELECT * REPLACE (settings::JSON AS settings, versions::JSON AS versions) FROM described"
    )
    connection.unregister("described")
    for definitions in ("_macros.sql", "_audit.sql"):
        connection.execute((ANALYSIS / definitions).read_text(encoding="utf-8"))
    return connection


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def committed(folder: Folder, manifest: Manifest, expected: dict[str, pa.Schema]) -> dict[str, ds.Dataset]:
    """Each table's parts, by the manifest: a glob would also count what a killed driver left.

    The `expected` columns are NULL where the run lacks them, so that any query works on any run.
    """
    checked = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
    parquet = ds.ParquetFileFormat(default_fragment_scan_options=checked)
    tables = {}
    for name, schema in widened(manifest.schemas, expected).items():
        parts, sizes = manifest.parts(name), folder.sizes(name)
        if bad := next((part.file for part in parts if sizes.get(part.file) != part.size), None):
            problem = "damaged" if bad in sizes else "missing"
            raise RunError(f"{folder}/{bad} is {problem}. Run the job again to make it anew.")
        tables[name] = ds.dataset([folder.path(part.file) for part in parts], schema, parquet, folder.system)
    return tables


def _model_digest(content: dict[str, str]) -> str:
    return content["model"] + content.get("SAE", "")


def _experiments(run: Held, prefix: str) -> list[dict[str, Any]]:
    def distinct(values: list[str]) -> str | None:
        return ", ".join(dict.fromkeys(values)) or None

    rows, manifest = [], run.manifest
    for key, entry in manifest.recursions.items():
        libraries = {library: None for ran in entry.ran_on for library in ran["versions"]}
        versions = {n: distinct([r["versions"][n] for r in entry.ran_on if n in r["versions"]]) for n in libraries}
        rows.append(
            entry.facts
            | {"experiment": prefix + key, "run": run.title, "kind": manifest.kind}
            | {"name": f"{run.title}: {entry.name}" if prefix else entry.name}
            | {"inputs": entry.inputs, "done": manifest.done(key), "errors": manifest.errors(key)}
            | {"settings": json.dumps(entry.settings), "versions": json.dumps(versions)}
            | {
                "data_digest": entry.identity["content"]["data"],
                "model_digest": _model_digest(entry.identity["content"]),
            }
            | {"device": distinct([ran["device"] for ran in entry.ran_on])}
        )
    return rows
