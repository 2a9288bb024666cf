"""`fpray verify`, on honest runs and on altered ones."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from language import PROMPTS, save_sparsify, tiny, tokenizer
from support import command, job, records

import fpray

SWEEP = job(12, controls=None, sweep={"explainer": [{"name": "lrp"}, {"name": "lime", "samples": 40}]})


@pytest.fixture(scope="module")
def run(ray_cluster, tmp_path_factory):
    return fpray.run(SWEEP, tmp_path_factory.mktemp("run"))


def alter(folder, run, table, wanted, change):
    (key,) = run.sql("SELECT experiment FROM experiments WHERE name = 'lrp'").fetchall()[0]
    (path,) = (folder / table).glob(f"{key}*")
    rows = (stored := pq.read_table(path)).to_pylist()
    change(row := next(filter(wanted, rows)))
    pq.write_table(pa.Table.from_pylist(rows, stored.schema), path)
    return row["input_id"]


def test_an_honest_run_passes_on_a_sample_and_on_all(run):
    certified = [row["certified"] * 12 for row in records(run, "summary")]
    result = command("verify", run.folder, "--all", "--format", "json")
    assert result.code == 0 and [row["certificates"] for row in json.loads(result.out)] == pytest.approx(certified)
    assert [row["traces"] for row in fpray.verify(run.folder.root, sample=3).checked] == [3, 3]


def test_an_altered_mask_and_an_altered_verdict_are_named(run, tmp_path):
    def swap(step):  # The size stays, and the class most likely too.
        kept, gone = step["mask"].index(True), step["mask"].index(False)
        step["mask"][kept], step["mask"][gone] = False, True

    folder = shutil.copytree(run.folder.root, tmp_path / "run")
    forged = alter(folder, run, "traces", lambda row: not row["certified"], lambda row: row.update(certified=True))
    moved = alter(folder, run, "steps", lambda row: row["step"] == 2 and row["input_id"] != forged, swap)
    result = command("verify", folder, "--format", "json")
    assert result.code == 1 and "2 of the 24" in result.err and "has changed since it was written" in result.err
    assert {row["input_id"]: row["problem"] for row in json.loads(result.out)} == {
        moved: "step 2: mask differs from the replay's in 2 of 784 places",
        forged: "certified is stored as True, and replays as False",
    }


def test_another_model_or_other_data_is_not_taken_for_the_runs(run):
    with pytest.raises(fpray.JobError, match="no longer the same: the data had 12 inputs and has 11"):
        fpray.verify(run.folder.root, job=SWEEP, set={"data.limit": 11})


@pytest.mark.parametrize("kind", ["prototypes", pytest.param("sae", marks=pytest.mark.slow)])
def test_the_other_families_are_verified_too(ray_cluster, tmp_path, kind):
    if kind == "sae":
        for part in (tiny(), tokenizer()):
            part.save_pretrained(tmp_path / "lm")
        (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
        explainer = {"source": save_sparsify(tmp_path / "layers.1", gain=1.2), "min_explained_variance": "any"}
        raw = job(3, tmp_path / "prompts.txt", kind=kind, model={"source": tmp_path / "lm"}, explainer=explainer)
    else:
        code = "from fpray.families.prototypes.architectures import *\nbuild = lambda: ProtoDNN((1, 28, 28), 10, 5)"
        (tmp_path / "nets.py").write_text(code)
        model = {"source": f"{tmp_path}/nets.py:build", "input_shape": [1, 28, 28]}
        raw = job(3, kind=kind, model=model, explainer=None)
        del raw["controls"]
    (tmp_path / "mine.py").write_text("def early(step, first):\n    return step['prediction'] == first['prediction']")
    properties = ["same-prediction", f"{tmp_path}/mine.py:early"]
    run = fpray.run(raw | {"name": "lrp", "properties": properties}, tmp_path / "run", workers=1)
    assert run.sql("SELECT bool_and(holds_early) FROM steps WHERE step = 0").fetchall() == [(True,)]
    last = alter(
        run.folder.root, run, "steps", lambda row: row["step"] == 1, lambda row: row.update(holds=not row["holds"])
    )
    found = fpray.verify(run.folder.root, workers=1)
    assert [(row["input_id"], row["problem"][:13]) for row in found.failures] == [(last, "step 1: holds")]
    assert found.checked[0]["traces"] == 3
