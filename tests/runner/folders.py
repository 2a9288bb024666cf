"""What the tests of a run's folder share."""

import pyarrow.parquet as pq
import pytest

import fpray


def contents(folder):
    """The bytes of every file that is not hidden."""
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".")]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def assert_same_run(folder, expected_folder):
    """The same ids, and in every table the same rows, up to rounding. No other part lies about."""
    found, expected = fpray.open(folder), fpray.open(expected_folder)
    assert found.finished and list(found.manifest.experiments) == list(expected.manifest.experiments)
    for key in expected.manifest.experiments:
        assert found.manifest.errors(key) == expected.manifest.errors(key)
    for table, schema in expected.manifest.schemas.items():
        keys = [field.name for field in schema if field.type in ("string", "int64")]
        query = f"SELECT {', '.join(map(_quoted, schema.names))} FROM {table} ORDER BY {', '.join(map(_quoted, keys))}"
        rows, expected_rows = (run.sql(query).to_arrow_table() for run in (found, expected))
        assert len(rows) == len(expected_rows), table
        assert len(rows) == sum(pq.read_metadata(part).num_rows for part in folder.glob(f"{table}/*"))
        for name in schema.names:
            _assert_close(rows[name].to_pylist(), expected_rows[name].to_pylist(), f"{table}.{name}")


def _quoted(name):
    return f'"{name}"'


def _assert_close(values, expected_values, column):
    for value, expected in zip(values, expected_values, strict=True):
        if value != expected:
            assert value == pytest.approx(expected, rel=1e-4, abs=1e-6, nan_ok=True), column
