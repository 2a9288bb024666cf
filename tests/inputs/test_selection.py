"""A sample can be joined to its source, and a limit on sorted data doesn't pass for one."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from labelling import FORMS, brightest, images_of, labelled_job, labels_and_predictions, planned, rows_of
from language import chat_tokenizer, tiny
from support import command, encoded, records

import fpray
from fpray.core.workspace import Workspace
from fpray.families.lift import DonorRows
from fpray.inputs.classes import ModelClasses
from fpray.inputs.labels import Relabelled
from fpray.inputs.memory import InMemory
from fpray.inputs.selection import note_on_limit

SORTED = [label for label in range(4) for _ in range(30)]


def note(labels, limit):
    source = InMemory(range(len(labels)), labels)
    return note_on_limit(Relabelled(source, ModelClasses(max(labels) + 1)), source.labels_at(range(limit)))


@pytest.mark.parametrize("form", FORMS)
def test_a_sample_is_of_the_whole_source_and_a_limit_is_noted(tmp_path, form):
    job = labelled_job(tmp_path, form, SORTED, SORTED, 4)
    plan = planned(job, {"data.sample": 24}).plan
    rows = plan.source.read(range(plan.n_inputs))
    positions = [row.columns["source_row"] for row in rows]
    assert [row.id for row in rows] == list(range(24)) and len(set(positions)) == 24
    expected = [SORTED[position] for position in positions]
    assert labels_and_predictions(plan) == (expected, expected) and set(expected) == {0, 1, 2, 3}

    (said,) = planned(job, {"data.limit": 24}).plan.notes
    assert "100% of them are of class 0, against about 25%" in said and "data.sample" in said


def test_a_samples_ids_and_rows(tmp_path):
    job = labelled_job(tmp_path, "npz", SORTED, SORTED, 4)
    keys = [{}, {"data.limit": 20}, {"data.sample": 20}, {"data.sample": 21}, {"data.sample": 500}]
    assert len({planned(job, overrides).id for overrides in keys}) == len(keys)
    one, other = (planned(job, {"data.sample": 20, "seed": seed}).plan for seed in (0, 1))
    assert one.digests["data"] == other.digests["data"]
    with pytest.raises(fpray.JobError, match="Set one of them to `null`"):
        planned(job, {"data.sample": 5, "data.limit": 5})


def test_donors_are_of_the_whole_source_and_known_by_their_input_ids(tmp_path):
    np.savez(tmp_path / "a.npz", image=np.arange(50, dtype=np.uint8)[:, None, None].repeat(2, 2))
    plan = planned(
        labelled_job(tmp_path, "npz", [0], [0], 2), {"data.source": f"{tmp_path}/a.npz", "data.sample": 9}
    ).plan
    donors = {row.id: int(row.input[0, 0]) for row in DonorRows.of(plan, 50, Workspace()).rows}
    assert sorted(donors.values()) == list(range(50))
    assert [donors[row.id] for row in plan.source.read(range(9))] == list(plan.source.positions)


def test_prompts_are_sampled_too():
    prompts = [f"{number}+1=" for number in range(10)]
    model = (tiny(), chat_tokenizer())
    keys = {"data.sample": 3, "explainer.answer_tokens": 2, "explainer.explanation_tokens": 2, "max_steps": 1}
    traces = fpray.trace(model, prompts, kind="rationales", labels=list("abcdefghij"), set=keys).traces.to_pylist()
    assert [trace["answer"] for trace in traces] == ["abcdefghij"[trace["source_row"]] for trace in traces]
    assert [trace["input_id"] for trace in traces] == [0, 1, 2] != [trace["source_row"] for trace in traces]


def test_the_datas_own_source_row_is_kept(tmp_path):
    job = labelled_job(tmp_path, "images.parquet", [0], [0], 2, sample=2)
    table = pa.table({"image": [encoded(row[None]) for row in rows_of([0] * 9, 2)], "source_row": range(100, 109)})
    pq.write_table(table, job["data"]["source"])
    for row in planned(job).plan.source.read([0, 1]):
        assert row.columns["data_source_row"] == 100 + row.columns["source_row"]


@pytest.mark.parametrize("form", ["npz", "folders"])
@pytest.mark.slow
def test_stored_truth_follows_its_input_into_a_sample_that_verifies(ray_cluster, tmp_path, form):
    job = labelled_job(tmp_path, form, SORTED, SORTED, 4, sample=12)
    masks = np.eye(4, dtype=np.uint8)[SORTED][:, None] * 255
    if form == "npz":
        np.savez(job["data"]["source"], image=rows_of(SORTED, 4)[:, None], label=SORTED, masks=masks)
    else:
        for number, label in enumerate(SORTED):
            (tmp_path / "masks" / str(label)).mkdir(parents=True, exist_ok=True)
            (tmp_path / "masks" / str(label) / f"{number:04}.png").write_bytes(encoded(masks[number]))
    job["verdict"] = {"truth": {"masks": "masks" if form == "npz" else str(tmp_path / "masks")}}
    job["explainer"] = {"name": "integrated-gradients"}
    run = fpray.run(job, tmp_path / "run", quiet=True)

    traces = records(run, "FROM traces ORDER BY input_id")
    assert [trace["label"] for trace in traces] == [SORTED[trace["source_row"]] for trace in traces]
    assert run.sql("SELECT count(*), min(iou) FROM truth_scores").fetchall() == [(12, 1)]
    assert fpray.verify(tmp_path / "run", quiet=True).passed
    assert f"label {traces[11]['label']}" in command("show", tmp_path / "run", 11).out
    assert command("sql", tmp_path / "run", "summary").out.count("`source_row`") == 1


def test_held_truth_follows_its_input_into_a_sample():
    inputs = images_of(SORTED, 4)
    masks = inputs[:, 0] > 0.5
    traced = fpray.trace(brightest(4), inputs, "integrated-gradients", truth=masks, set={"data.sample": 12})
    assert traced.sql("SELECT count(*), min(iou) FROM truth_scores").fetchall() == [(12, 1)]
    with pytest.raises(fpray.JobError, match="120 inputs and 12 truths"):
        fpray.trace(brightest(4), inputs, "integrated-gradients", truth=masks[:12], set={"data.sample": 12})


@pytest.mark.parametrize(
    ("labels", "limit"),
    [
        (np.arange(1000).repeat(50), 10),
        (np.arange(1000).repeat(50), 5000),
        (np.arange(21_000).repeat(3), 30),
        ([0] * 900 + [1] * 100, 100),
        ([0] * 500 + [1] * 500, 800),
    ],
)
def test_a_limit_on_sorted_data_is_noted(labels, limit):
    assert note(labels, limit)


def test_a_limit_on_shuffled_data_is_seldom_noted():
    random = np.random.default_rng(0)
    noted = 0
    for _ in range(200):
        n_classes = random.choice([2, 10, 300])
        labels = random.choice(n_classes, 600, p=random.dirichlet([1] * n_classes))
        noted += note(labels, random.choice([1, 2, 5, 20, 100, 599])) is not None
    assert noted <= 4
