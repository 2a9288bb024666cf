"""Folders of 0.2.0 under what has changed since: `reseed` predictions, two defaults, and the lift of rules."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import records

import fpray

RELEASED = Path(__file__).with_name("0.2.0")
RUN = RELEASED / "runs" / "mended"
JOB = RELEASED / "jobs" / "mended.yaml"
AS_RELEASED = {
    "cases.0.properties": ["../inputs/mine.py:sparse", {"name": "same-prediction", "enabled": False}],
    "cases.1.explainer.keep": "positive",
}


def ids(**options):
    return [row["experiment"] for row in fpray.check(JOB, **options)]


def test_the_new_defaults_have_new_ids_and_two_keys_give_the_old_ones_back():
    released = list(json.loads((RUN / "run.json").read_text())["experiments"])
    assert ids(set=AS_RELEASED) == released
    assert not set(ids()) & set(released)


def test_the_view_has_the_right_predictions_and_all_else_as_stored():
    stored = pq.read_table(RUN / "controls").to_pylist()
    classes = {
        row["input_id"]: row["final_prediction"]
        for row in records(fpray.open(RUN), "FROM traces WHERE preserved AND outcome = 'fixed_point'")
    }
    false_rows = [row for row in stored if row["prediction"] != classes[row["input_id"]]]
    assert {row["n_steps"] > 0 for row in false_rows} == {True, False}

    for row, shown in zip(stored, records(fpray.open(RUN), "FROM controls"), strict=True):
        right = {"prediction": classes[row["input_id"]]}
        if row["n_steps"] == 0:
            right["final_prediction"] = right["prediction"]
        assert {column: shown[column] for column in row} == row | right


def test_it_is_corrected_beside_a_run_of_another_family_which_is_left_alone():
    rules = RELEASED / "runs" / "rules"
    query = "SELECT input_id, prediction, final_prediction FROM controls"
    apart = records(fpray.open(RUN), query) + records(fpray.open(rules), query)
    assert records(fpray.open(RUN, rules), query) == apart


@pytest.mark.parametrize("job_given", [False, True])
def test_it_verifies_from_its_stored_settings_and_from_its_job(ray_cluster, tmp_path, job_given):
    copy = shutil.copytree(RELEASED, tmp_path / "released")
    folder = copy / "runs" / "mended"
    manifest = json.loads((folder / "run.json").read_text())
    for entry in manifest["experiments"].values():
        entry["facts"]["job_folder"] = str(copy / "jobs")
    (folder / "run.json").write_text(json.dumps(manifest))

    options = {"job": JOB, "set": AS_RELEASED} if job_given else {"trust_code": True}
    verified = fpray.verify(folder, quiet=True, **options)
    assert verified.passed and [row["traces"] for row in verified.checked] == [39, 4]


@pytest.mark.slow
def test_a_released_run_of_rules_gets_its_lift_and_keeps_its_traces(ray_cluster, tmp_path):
    copy = shutil.copytree(RELEASED, tmp_path / "released")
    folder, job = copy / "runs" / "rules", copy / "jobs" / "rules.yaml"
    parts = set((folder / "traces").iterdir())
    assert fpray.verify(folder, job=job, quiet=True).passed

    (summary,) = records(fpray.run(job, folder, quiet=True), "summary")
    assert summary["lift"] is not None and set((folder / "traces").iterdir()) == parts
    assert fpray.verify(folder, job=job, quiet=True).passed
