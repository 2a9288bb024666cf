"""A run's named tables as DuckDB's views."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from fpray.core.errors import RunError
from fpray.store.folder import Folder
from fpray.store.manifest import Manifest

Connection = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation
ArrowTables = Mapping[str, pa.Table | ds.Dataset]
"""One run's tables, by name."""
QUERY_ERRORS = (duckdb.Error, pa.ArrowException, OSError)
"""What a query can raise: the last two while its rows are being read."""


def committed(folder: Folder, manifest: Manifest, schemas: Mapping[str, pa.Schema]) -> dict[str, ds.Dataset]:
    """The tables that have these schemas, from the parts that the manifest lists.

    A glob would also count what a killed driver left. A column that the parts lack is NULL.
    """
    checking_pages = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
    parquet = ds.ParquetFileFormat(default_fragment_scan_options=checking_pages)
    tables = {}
    for name, schema in schemas.items():
        parts = manifest.parts(name)
        sizes = folder.sizes(name)
        for part in parts:
            if sizes.get(part.file) != part.size:
                problem = "damaged" if part.file in sizes else "missing"
                raise RunError(f"{folder}/{part.file} is {problem}. Run the job again to make it anew.")
        tables[name] = ds.dataset([folder.path(part.file) for part in parts], schema, parquet, folder.system)
    return tables


def connect(runs: Sequence[ArrowTables]) -> Connection:
    """A connection with a view for each table of these runs together. It downloads nothing."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "python_enable_replacements": False})
    connection.execute("SET enable_progress_bar = false")
    if len(runs) == 1:
        for name, table in runs[0].items():
            connection.register(name, table)
        return connection

    selects = defaultdict(list)
    for number, tables in enumerate(runs):
        for name, table in tables.items():
            own_name = f"{name}_of_run_{number}"
            connection.register(own_name, table)
            prefixed_id = f"'{id_prefix(number)}' || experiment AS experiment"
            selects[name].append(f"SELECT * REPLACE ({prefixed_id}) FROM {_quoted(own_name)}")
    for name, of_each_run in selects.items():
        connection.execute(f"CREATE VIEW {_quoted(name)} AS {' UNION ALL BY NAME '.join(of_each_run)}")
    return connection


def seal(connection: Connection) -> None:
    """From now on, no query of this connection reads or writes any file beyond its views, or loads an extension."""
    connection.execute("SET enable_external_access = false")
    connection.execute("SET lock_configuration = true")


def redefine(connection: Connection, name: str, query: str) -> None:
    """Put a query in the place of a view. The query finds what the view was as `_stored_NAME`."""
    connection.execute(f"ALTER VIEW {_quoted(name)} RENAME TO {_quoted(f'_stored_{name}')}")
    connection.execute(f"CREATE VIEW {_quoted(name)} AS {query}")


def materialize(connection: Connection, name: str) -> None:
    """From now on, a view gives the rows that it has now, without working them out again."""
    rows = _quoted(f"_rows_of_{name}")
    connection.execute(f"CREATE OR REPLACE TABLE {rows} AS FROM {_quoted(name)}")
    connection.execute(f"CREATE OR REPLACE VIEW {_quoted(name)} AS FROM {rows}")


def id_prefix(run_number: int) -> str:
    """Among several runs, what one run's experiment ids start with. Two can hold the same, and joins must part them."""
    return f"{run_number + 1}:"


def add_table(connection: Connection, name: str, table: pa.Table, json_columns: Sequence[str]) -> None:
    """Copy a small table into the connection, with some of its columns of text as JSON."""
    casts = ", ".join(f"{_quoted(column)}::JSON AS {_quoted(column)}" for column in json_columns)
    connection.from_arrow(table).project(f"* REPLACE ({casts})").create(name)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
