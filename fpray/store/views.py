"""A run as DuckDB views, and the queries that come with fpray."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from fpray.errors import JobError, RunError, nearest
from fpray.store.folder import Folder
from fpray.store.manifest import EXPERIMENTS, Manifest
from fpray.store.schema import schema_of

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


def connect(manifest: Manifest, tables: dict[str, Any]) -> duckdb.DuckDBPyConnection:
    """A connection with a view for each of these Arrow tables or data sets, and `experiments`."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "python_enable_replacements": False})
    connection.execute("SET enable_progress_bar = false")
    for name, table in tables.items():
        connection.register(name, table)
    connection.register("described", _experiments(manifest))
    connection.execute(
        "CREATE TABLE experiments AS "
        "SELECT * REPLACE (settings::JSON AS settings, versions::JSON AS versions) FROM described"
    )
    connection.unregister("described")
    connection.execute((ANALYSIS / "_macros.sql").read_text(encoding="utf-8"))
    return connection


def committed(folder: Folder, manifest: Manifest) -> dict[str, ds.Dataset]:
    """Each table's parts, by the manifest: a glob would also count what a killed driver left."""
    checked = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
    parquet = ds.ParquetFileFormat(default_fragment_scan_options=checked)
    tables = {}
    for name, schema in manifest.schemas.items():
        parts, sizes = manifest.parts(name), folder.sizes(name)
        if bad := next((part.file for part in parts if sizes.get(part.file) != part.size), None):
            problem = "damaged" if bad in sizes else "missing"
            raise RunError(f"{folder}/{bad} is {problem}. Run the job again to make it anew.")
        tables[name] = ds.dataset([folder.path(part.file) for part in parts], schema, parquet)
    return tables


def _experiments(manifest: Manifest) -> pa.Table:
    def distinct(values: list[str]) -> str | None:
        return ", ".join(dict.fromkeys(values)) or None

    rows = []
    for position, (key, entry) in enumerate(manifest.experiments.items()):
        libraries = {library: None for ran in entry.ran_on for library in ran["versions"]}
        versions = {n: distinct([r["versions"][n] for r in entry.ran_on if n in r["versions"]]) for n in libraries}
        rows.append(
            entry.facts
            | {"experiment": key, "name": entry.name, "kind": manifest.kind, "position": position}
            | {"inputs": entry.inputs, "done": manifest.done(key), "errors": manifest.errors(key)}
            | {"settings": json.dumps(entry.settings), "versions": json.dumps(versions)}
            | {"device": distinct([ran["device"] for ran in entry.ran_on])}
        )
    return pa.Table.from_pylist(rows, schema_of(EXPERIMENTS))
