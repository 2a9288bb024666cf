"""The folders that release 0.2.0 wrote: they open whole, resume and verify, and their experiments keep their ids."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import fpray
from fpray.families.prototypes.architectures import ProtoVAE
from fpray.models.classifiers.architectures import vgg16

RELEASED = Path(__file__).with_name("0.2.0")
RUNS = ["images", "table", "audit", "prototypes", "sae", "rules", "rationales"]
OPENED_ONLY = ["text"]
"""In 0.2.0 the id of a classifier of transformers covered the folder that it was loaded from, and not its tokenizer."""
AS_RELEASED = {"table": {"explainer.baseline": "median"}}
"""The keys that bring back a default which has changed since."""
WITH_A_VERDICT = ("features", "rules")
"""The kinds whose conclusions tell of the verdict, which 0.2.0 lacked."""
UNCERTIFIABLE = {
    "certified": None,
    "certified_low": None,
    "certified_high": None,
    "conclusion": "cannot be certified without self-reference, as no prototype may follow itself.",
}
"""What `summary` says of prototypes without self-reference, where 0.2.0 gave a rate of 0."""
UNCOMPARED = dict.fromkeys(["certified_b", "difference", "difference_low", "difference_high"])
"""What `compare` says of them."""


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "released")


def answers(name):
    released = json.loads((RELEASED / "answers" / f"{name}.json").read_text())
    if name == "prototypes":
        queries = released["queries"]
        without_self_reference = queries["summary"]["rows"][1][0]
        for query, values in (("summary", UNCERTIFIABLE), ("by-class", UNCERTIFIABLE), ("compare", UNCOMPARED)):
            columns = queries[query]["columns"]
            for row in queries[query]["rows"]:
                if without_self_reference in row:
                    row[:] = [values.get(column, value) for column, value in zip(columns, row, strict=True)]
        missing = queries["missing-classes"]
        missing["rows"] = [row for row in missing["rows"] if without_self_reference not in row]
    return released


def assert_answers_as_released(run, name):
    expected = answers(name)
    for view, held in expected["views"].items():
        assert len(run.sql(f"FROM {view}").to_arrow_table().select(held["columns"])) == held["rows"], view
    for query, held in expected["queries"].items():
        relation = run.sql(query)
        positions = [relation.columns.index(column) for column in held["columns"]]
        rows = [[row[position] for position in positions] for row in relation.fetchall()]
        if query == "summary":  # It is ranked by lift, once a resumed run has that.
            names = [row[0] for row in held["rows"]]
            rows.sort(key=lambda row: names.index(row[0]))
        for row, expected_row in zip(rows, held["rows"], strict=True):
            for column, value, expected_value in zip(held["columns"], row, expected_row, strict=True):
                if column == "conclusion" and run.manifest.kind in WITH_A_VERDICT:
                    continue
                if isinstance(value, float):
                    value = pytest.approx(value, rel=1e-3, abs=1e-5)
                assert value == expected_value, f"{query}.{column}"


@pytest.mark.parametrize("name", RUNS + OPENED_ONLY)
def test_a_run_opens_whole(name):
    run = fpray.open(RELEASED / "runs" / name)
    assert run.finished and not run.damaged()
    assert_answers_as_released(run, name)


@pytest.mark.parametrize("name", RUNS)
def test_a_job_still_has_the_ids_of_its_run(name):
    stored = json.loads((RELEASED / "runs" / name / "run.json").read_text())["experiments"]
    planned = fpray.check(RELEASED / "jobs" / f"{name}.yaml", set=AS_RELEASED.get(name))
    assert [row["experiment"] for row in planned] == list(stored)


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_a_run_verifies_and_resumes_to_the_same_answers(ray_cluster, copy, name):
    folder, job = copy / "runs" / name, copy / "jobs" / f"{name}.yaml"
    verified = fpray.verify(folder, job=job, set=AS_RELEASED.get(name), quiet=True)
    assert verified.passed and all(row["traces"] for row in verified.checked)

    lost = max((folder / "steps").iterdir())
    lost.unlink()
    resumed = fpray.run(job, folder, set=AS_RELEASED.get(name), quiet=True)
    assert not lost.exists()
    assert_answers_as_released(resumed, name)
    if resumed.manifest.kind in WITH_A_VERDICT:
        assert all(lift is not None for (lift,) in resumed.sql("summary").select("lift").fetchall())


@pytest.mark.slow
def test_an_sae_run_that_was_added_to_still_verifies(ray_cluster, copy):
    folder, job = copy / "runs" / "sae", copy / "jobs" / "sae.yaml"
    with (copy / "inputs" / "prompts.csv").open("a") as prompts:
        prompts.write("One more,x,fact\n")
    run = fpray.run(job, folder, quiet=True)
    assert run.sql("summary").select("inputs", "l0").fetchall() == [(6, pytest.approx(6, abs=1))]
    assert fpray.verify(folder, job=job, quiet=True).passed


def test_a_released_run_says_how_to_get_the_verdict():
    run = fpray.open(RELEASED / "runs" / "images")
    assert set(run.sql("summary").select("lift", "verdict").fetchall()) == {(None, "undecided")}
    ((_, sentence),) = run.sql("advice").fetchall()
    assert "run its job again" in sentence


def test_a_table_run_names_the_key_that_brings_its_baseline_back(copy):
    folder, job = copy / "runs" / "table", copy / "jobs" / "table.yaml"
    change = 'explainer.baseline was "median" and is "contrast"'
    with pytest.raises(fpray.JobError, match=change):
        fpray.run(job, folder, quiet=True)
    with pytest.raises(fpray.JobError, match=change):
        fpray.verify(folder, job=job, quiet=True)


@pytest.mark.parametrize("name", ["classifier", "prototypes", "sae"])
def test_a_model_folder_is_still_its_jobs_result(copy, name):
    """The runs above load these models. Had a training's id changed, `train` would refuse the folder."""
    folder = copy / "models" / name
    card = json.loads((folder / "model.json").read_text())
    assert fpray.train(copy / "jobs" / f"train-{name}.yaml", folder, quiet=True) == {str(folder): card}


def test_the_large_architectures_still_take_the_released_tensors():
    with torch.device("meta"):
        nets = {"vgg16": vgg16((3, 32, 32), 10)}
    nets["protovae"] = ProtoVAE((1, 28, 28), 10, 20)
    for name, shapes in answers("tensors").items():
        assert {key: list(tensor.shape) for key, tensor in nets[name].state_dict().items()} == shapes
