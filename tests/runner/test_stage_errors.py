"""The errors of later stages are counted and retried like those of a recursion."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from folders import assert_same_run
from support import encoded, job, pixels

import fpray

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_cluster")]
FRAGILE = """
import pathlib, sys, torch

def in_stage(name):
    frame = sys._getframe()
    while frame and not frame.f_code.co_filename.endswith(name):
        frame = frame.f_back
    return frame

class Net(torch.nn.Linear):
    def forward(self, x):
        if pathlib.Path({switch!r}).exists():
            {fault}
        return super().forward(x.flatten(1))

def build():
    return Net(784, 10)
"""


def fragile_job(folder, fault, limit, **changes):
    """Its model runs `fault` for as long as the file `broken` is there."""
    (folder / "nets.py").write_text(FRAGILE.format(switch=str(folder / "broken"), fault=fault))
    (folder / "broken").touch()
    return job(limit, model={"source": f"{folder}/nets.py:build", "input_shape": [1, 28, 28]}, **changes)


def errors(run):
    return {row["name"]: row["errors"] for row in run.status() if row["errors"]}


def assert_counted_and_mended(fragile, folder, name, count, of):
    with pytest.raises(fpray.RunError, match=f"{count} of the {of} inputs of `{name}` are errors"):
        fpray.run(fragile, folder / "run")
    run = fpray.run(fragile, folder / "run", set={"max_errors": 1})
    assert errors(run) == {name: count}
    assert run.sql("errors").select("name, inputs").fetchall() == [(name, count)]

    (folder / "broken").unlink()
    assert errors(fpray.run(fragile, folder / "run", retry_errors=True)) == {}
    fpray.run(fragile, folder / "fresh")
    assert_same_run(folder / "run", folder / "fresh")


def test_twins_that_fail(tmp_path):
    fault = "x = x * torch.nan if in_stage('twins.py') else x"
    fragile = fragile_job(tmp_path, fault, 30, audit={"twins": 1, "directions": 0}, verdict={"sample": 0})
    assert_counted_and_mended(fragile, tmp_path, "lrp: twins", 30, of=30)


def test_an_input_of_the_verdicts_sample_on_which_the_model_raises(tmp_path):
    fault = "assert not (frame := in_stage('explained.py')) or getattr(frame.f_locals.get('row'), 'id', 0) != 1"
    fragile = fragile_job(tmp_path, fault, 20, verdict={"sample": 3, "donors": 2})
    assert_counted_and_mended(fragile, tmp_path, "lrp: verdict", 1, of=3)


def test_a_trace_that_is_an_error_is_counted_once(tmp_path):
    files = [encoded(x) for x in pixels(4)[0]]
    files[2] = files[2][:100]
    pq.write_table(pa.table({"image": files}), tmp_path / "data.parquet")
    run = fpray.run(job(data=tmp_path / "data.parquet", max_errors=0.25, verdict={"curves": True}), tmp_path / "run")
    assert errors(run) == {"lrp": 1} and run.sql("errors").select("name").fetchall() == [("lrp",)]
