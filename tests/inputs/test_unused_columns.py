"""A column that the job doesn't use never breaks a run, whatever its type and its name."""

import datetime
import decimal
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import command, words_of_our_sql

import fpray

N_ROWS = 24
MODEL = """
import torch

def build():
    layer = torch.nn.Linear(3, 3, bias=False)
    layer.weight.data = torch.eye(3)
    return layer
"""
QUERIES = ["summary", "advice", "lift", "controls", "by-class", "compare", "outcomes", "errors", "table1", "curves"]
QUERIES += ["truth", "mean-fixed-points", "first-violation", "missing-classes", "theory", "FROM traces"]


def odd_columns():
    half = pa.array(np.full(1, 0.5, np.float16))
    cells = {
        "half": half,
        "halves": pa.ListArray.from_arrays([0, 1], half),
        "wide decimal": pa.array([decimal.Decimal(1)], pa.decimal256(60, 2)),
        "far date": pa.array([10**8], pa.date32()),
        "zoned": pa.array([datetime.datetime(2024, 1, 1)], pa.timestamp("ns", "Europe/Rome")),
        "nanoseconds": pa.array([1], pa.time64("ns")),
        "span": pa.array([1], pa.duration("s")),
        "huge": pa.array([2**64 - 1], pa.uint64()),
        "nothing": pa.nulls(1),
        "view": pa.array(["a"], pa.string_view()),
        "key": pa.array([uuid.UUID(int=1).bytes], pa.uuid()),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 2))),
        "pairs": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        "two cases": pa.array([{"x": 1, "X": 2}]),
        "coded": pa.array([["a"]], pa.list_(pa.dictionary(pa.int8(), pa.string()))),
        "fixed": pa.array([[1, 2]], pa.list_(pa.int8(), 2)),
        "": pa.array([1]),
        'a "quoted". name': pa.array([1]),
    }
    return {name: pa.concat_arrays([cell] * N_ROWS) for name, cell in cells.items()}


def columns_named_like_ours():
    names = set(words_of_our_sql()) - {"a", "b", "c", "labels", "target", "class", "image"}
    return {name: ["x"] * N_ROWS for name in sorted(names)}


def run_on(columns, folder):
    folder.mkdir()
    values = np.random.RandomState(0).random((3, N_ROWS))
    used = {"a": values[0], "b": values[1], "c": values[2], "label": values.argmax(0)}
    pq.write_table(pa.table(used | columns), folder / "rows.parquet")
    (folder / "model.py").write_text(MODEL)
    job = {
        "kind": "features",
        "data": {"source": str(folder / "rows.parquet")},
        "model": {"source": f"{folder / 'model.py'}:build", "columns": ["a", "b", "c"]},
        "sweep": {"explainer.name": ["random", "integrated-gradients"]},
        "verdict": {"curves": True, "truth": {"columns": ["a"]}},
        "checks": ["monotone"],
    }
    return fpray.run(job, folder / "run", quiet=True)


@pytest.mark.slow
def test_every_query_gives_what_it_gives_without_them(ray_cluster, tmp_path):
    plain = run_on({}, tmp_path / "plain")
    odd = run_on(odd_columns() | columns_named_like_ours(), tmp_path / "odd")
    for query in QUERIES:
        printed = command("sql", odd.folder, query, "--format", "csv")
        assert printed.code == 0, (query, printed.err)
        if query != "FROM traces":
            assert printed.out == command("sql", plain.folder, query, "--format", "csv").out, query
    assert odd.sql("SELECT DISTINCT half, huge FROM traces").fetchall() == [(0.5, 2**64 - 1)]
    assert "integrated-gradients" in odd.html()
    assert command("show", odd.folder, 0).code == 0
    assert fpray.verify(odd.folder.path(""), sample=3, quiet=True).passed
