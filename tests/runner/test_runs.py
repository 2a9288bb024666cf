"""Runs on a real Ray: what they leave in a folder, and what a second run does with it."""

import json
import shutil

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import IMAGES, MODEL, assert_same_tables, command, encoded, job, pixels, records, saved

import fpray
from fpray.store.folder import LocalFolder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_cluster")]
SWEEP = job(300, sweep={"explainer.name": ["lrp", "random"]})


@pytest.fixture(scope="module")
def original(ray_cluster, tmp_path_factory):
    return fpray.run(SWEEP, tmp_path_factory.mktemp("run"))


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original.folder.root, tmp_path / "it's [a] copy=1")


def parts(folder):
    return {path.relative_to(folder): path.stat().st_mtime_ns for path in folder.glob("*/*")}


def test_the_tables_are_plain_parquet_and_fit_together(original):
    traces, steps = (f"'{original.folder.root}/{name}/*.parquet'" for name in ("traces", "steps"))
    counts = f"SELECT count(*), count(DISTINCT (experiment, input_id)), sum(n_steps + 1) FROM {traces}"
    assert duckdb.sql(counts).fetchall() == [(600, 600, len(pq.read_table(original.folder.root / "steps")))]
    assert duckdb.sql(f"SELECT bool_and(size = list_sum(mask::INT[])) FROM {steps}").fetchall() == [(True,)]
    labels = original.sql("SELECT DISTINCT input_id, label FROM traces ORDER BY 1").fetchall()
    assert labels == list(enumerate(pixels(300)[1]))
    described = "SELECT explainer, settings->>'$.explainer.features', versions->>'fpray', dtype FROM experiments"
    assert original.sql(described).fetchall() == [
        (name, "pixels", fpray.__version__, "float32") for name in ("lrp", "random")
    ]


def test_a_finished_run_does_no_work(copy, monkeypatch):
    before = parts(copy)
    monkeypatch.setattr("fpray.runner.run.connected", None)
    assert fpray.run(SWEEP, copy).finished and parts(copy) == before


def test_a_longer_sweep_runs_only_what_is_new(copy):
    before = parts(copy)
    run = fpray.run(SWEEP, copy, set={"sweep.seed": [1, 0]})
    assert parts(copy).items() > before.items()
    assert [row["done"] for row in run.status()] == [300] * 4 and len(records(run, "FROM traces")) == 1200


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"explainer.keep": "above-mean"}, 'explainer.keep was "positive" and is "above-mean"'),
        ({"data.limit": 299}, "had 300 inputs and has 299"),
        ({"data.limit": 301, "seed": 1}, "seed was 0 and is 1"),
        ({"data.limit": 301, "verdict.sample": 0}, "would drop `lrp: verdict`"),
        ({"explainer.name": "lrp"}, "would drop `random`"),
    ],
)
def test_a_changed_job_is_refused_and_nothing_is_lost(copy, original, change, message):
    with pytest.raises(fpray.JobError, match=message):
        fpray.run(SWEEP, copy, set=change)
    assert_same_tables(fpray.open(copy), original)


def test_other_weights_are_refused_or_replace_the_results(copy, tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model")
    weights = bytearray((model / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (model / "model.safetensors").write_bytes(weights)
    with pytest.raises(fpray.JobError, match="the model's weights or code changed"):
        fpray.run(SWEEP, copy, set={"model.source": model})
    before = parts(copy)
    fpray.run(SWEEP, copy, set={"model.source": model, "data.limit": 5}, overwrite=True)
    assert len(pq.read_table(copy / "traces")) == 10 and not parts(copy).keys() & before.keys()


@pytest.mark.parametrize("survived", range(5))
def test_a_driver_that_dies_at_any_write_loses_and_doubles_nothing(original, tmp_path, monkeypatch, survived):
    write, writes = LocalFolder.write, iter(range(1000))

    def dying(*arguments):
        if next(writes) >= survived:
            raise KeyboardInterrupt
        write(*arguments)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(LocalFolder, "write", dying)
        fpray.run(SWEEP, tmp_path)
    assert_same_tables(fpray.run(SWEEP, tmp_path, workers=1), original)
    assert len(pq.read_table(tmp_path / "traces")) == 600


@pytest.mark.parametrize("harm", ["missing", "cut", "flipped"])
def test_a_harmed_part_is_named_and_made_anew(copy, original, harm):
    part = max(copy.glob("steps/*"), key=lambda path: path.stat().st_size)
    content = bytearray(part.read_bytes())
    content[len(content) // 2] ^= 0xFF
    part.unlink() if harm == "missing" else part.write_bytes(content[:-9] if harm == "cut" else content)
    result = command("sql", copy, "SELECT max(COLUMNS(*)) FROM steps")
    assert result.code == 1 and part.name in result.err and not result.out
    assert_same_tables(fpray.run(SWEEP, copy), original)


def test_a_folder_that_is_not_ours_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(fpray.JobError, match="holds other files"):
        fpray.run(job(), tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_second_driver_is_refused(copy):
    with LocalFolder(copy).locked(), pytest.raises(fpray.JobError, match="another fpray"):
        fpray.run(SWEEP, copy)


def test_a_later_format_is_refused(copy):
    manifest = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(manifest | {"format": manifest["format"] + 1}))
    with pytest.raises(fpray.RunError, match="Upgrade"):
        fpray.open(copy)


def test_an_unreadable_image_is_one_error_row_and_other_columns_stay(tmp_path):
    files = [encoded(x) for x in pixels(4)[0]]
    files[2] = files[2][:100]
    table = pa.table({"photo": files, "label": [9, 2, 1, None], "category": list("abcd"), "Size": [1.5] * 4})
    pq.write_table(table, tmp_path / "data.parquet")
    path = saved(job(data="data.parquet"), tmp_path)
    arguments = ("run", path, "--out", tmp_path / "run", "--set", "data.columns.image=photo")
    result = command(*arguments)
    assert result.code == 1 and "1 of the 4 inputs" in result.err
    assert command(*arguments, "--set", "max_errors=0.25").code == 0

    traces = records(fpray.open(tmp_path / "run"), "FROM traces ORDER BY input_id")
    assert [(t["label"], t["category"], t["data_Size"], t["outcome"] == "error") for t in traces] == [
        (9, "a", 1.5, False),
        (2, "b", 1.5, False),
        (1, "c", 1.5, True),
        (None, "d", 1.5, False),
    ]
    assert "truncated" in traces[2]["error"] and traces[2]["prediction"] is None


def test_a_case_that_brings_a_column_leaves_the_folder_with_one_schema(tmp_path):
    pq.write_table(pq.read_table(IMAGES)[:3].append_column("site", [list("xyz")]), tmp_path / "more.parquet")
    fpray.run(job(3), tmp_path / "run")
    fpray.run(job(3, cases=[{}, {"data.source": str(tmp_path / "more.parquet")}]), tmp_path / "run")
    assert duckdb.sql(f"SELECT count(*), count(site) FROM '{tmp_path}/run/traces/*.parquet'").fetchall() == [(6, 3)]


FRAGILE = """
import os, pathlib, signal, torch
from helper import LOG

class Net(torch.nn.Linear):
    def __setstate__(self, state):
        super().__setstate__(state)
        with open(LOG, "a") as log:
            print(os.getpid(), file=log)

    def forward(self, x):
        if pathlib.Path(LOG).exists():
            assert torch.get_num_threads() == {threads}
            {fault}
        return super().forward(x.flatten(1))

def build():
    return Net(784, 10)
"""


def fragile_job(folder, fault="pass", threads=1, **changes):
    """A model that notes each worker that loads it, and runs `fault` only there."""
    (folder / "nets.py").write_text(FRAGILE.format(fault=fault, threads=threads))
    (folder / "helper.py").write_text(f"LOG = {str(folder / 'loads')!r}\n")
    return job(model={"source": f"{folder}/nets.py:build", "input_shape": [1, 28, 28]}, **changes)


def test_each_worker_loads_the_model_once_and_has_the_threads_it_reserved(tmp_path):
    swept = fragile_job(tmp_path, threads=2, limit=600, sweep={"seed": [0, 1]}, resources={"cpus": 2})
    # The verdict's copy with shuffled weights would be noted as a load.
    fpray.run(swept, tmp_path / "run", set={"verdict.sample": 0})
    loads = (tmp_path / "loads").read_text().split()
    assert 1 <= len(loads) == len(set(loads)) <= 2


def test_an_input_that_kills_its_worker_is_the_only_error(tmp_path):
    total = int(pixels(2)[0][1].sum(dtype=int))
    fault = f"if (((x.detach() * 255).round().sum((1, 2, 3))) == {total}).any(): os.kill(os.getpid(), signal.SIGKILL)"
    run = fpray.run(fragile_job(tmp_path, fault, limit=2, max_errors=0.5), tmp_path / "run")
    found = run.sql("SELECT input_id, label, error FROM traces ORDER BY 1").fetchall()
    assert found == [(0, 9, None), (1, 2, "the input crashed its worker")]


def test_a_model_that_fails_on_every_input_stops_the_run_with_the_cause(tmp_path):
    with pytest.raises(fpray.RunError, match="ValueError: no luck"):
        fpray.run(fragile_job(tmp_path, "raise ValueError('no luck')", limit=1000), tmp_path / "run")
    assert fpray.open(tmp_path / "run").status()[0]["done"] == 0


def test_a_model_that_changes_where_no_hash_can_see_is_refused(tmp_path):
    (tmp_path / "nets.py").write_text(
        "import pathlib, torch\n"
        "ACTIVATION = pathlib.Path(__file__).with_name('activation').read_text()\n"
        "class Net(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        return getattr(torch, ACTIVATION)(super().forward(x.flatten(1)))\n"
        "build = lambda: Net(784, 10)\n"
    )
    own = job(3, model={"source": f"{tmp_path}/nets.py:build", "input_shape": [1, 28, 28]})
    (tmp_path / "activation").write_text("tanh")
    before = fpray.run(own, tmp_path / "run").sql("SELECT confidence FROM steps").fetchall()
    (tmp_path / "activation").write_text("neg")
    with pytest.raises(fpray.JobError, match="the model's outputs changed"):
        fpray.run(own, tmp_path / "run")
    assert fpray.run(own, tmp_path / "run", overwrite=True).sql("SELECT confidence FROM steps").fetchall() != before


def test_running_out_of_memory_is_not_blamed_on_an_input(tmp_path):
    with pytest.raises(fpray.RunError, match="fewer --workers"):
        fpray.run(fragile_job(tmp_path, "torch.empty(1 << 50)", limit=1), tmp_path / "run")


def test_retrying_inputs_that_still_fail_finishes_the_run_again(tmp_path, monkeypatch):
    monkeypatch.setattr("fpray.families.features.plan.ACTIVATIONS_PER_SHARD", 1)
    first = int(pixels(1)[0].sum(dtype=int))
    fault = f"assert (x.detach()[0] * 255).round().sum() <= {first}, 'too bright'"
    own = fragile_job(tmp_path, fault, limit=8, max_errors=1, verdict={"sample": 0})
    errors = fpray.run(own, tmp_path / "run", workers=1).status()[0]["errors"]
    (tmp_path / "loads").unlink()
    (row,) = fpray.run(own, tmp_path / "run", retry_errors=True).status()
    assert 4 <= errors == row["errors"] < row["done"] == 8


def test_nothing_but_error_rows_stops_the_run_early(tmp_path, monkeypatch):
    monkeypatch.setattr("fpray.store.writer.Writer.due", True)
    with pytest.raises(fpray.RunError, match="are errors"):
        fpray.run(fragile_job(tmp_path, "x = x * torch.nan", limit=1000), tmp_path / "run", workers=1)
    assert fpray.open(tmp_path / "run").status()[0]["done"] < 1000
