"""Whole audits on a real Ray, of a linear model whose every number can be worked out from all pairs."""

import shutil
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from support import command, images, job, records, saved, set_up

import fpray
from fpray.analysis.queries import named_queries
from fpray.core.errors import JobError
from fpray.families.features.audit.rows import MEASURED_ROWS
from fpray.families.features.audit.twins import twin_of

pytestmark = pytest.mark.slow

NETS = """
import torch
from torch import nn

def layer(*rows):
    linear = nn.Linear(len(rows[0]), len(rows), bias=False)
    linear.weight.data = torch.tensor(rows)
    return linear

def build():
    first = layer([3., 0, 0, 0], [0, 3., 0, 0], [0, 0, 3., 0], [0, 0, 0, 3.])
    return nn.Sequential(nn.Flatten(), first, layer([2., 0, 0, 0], [0, 2., 0, 0]))

def one_class():
    return nn.Sequential(nn.Flatten(), layer([1., 1, 1, 1], [0., 0, 0, 0]))

def bent():
    return nn.Sequential(layer([1., 0, 0], [-1., 0, 0]), nn.ReLU(), layer([1., 0], [0, 1.]))

def top(model, x, target):
    return torch.tensor([1., 1, -1, -1]).view(x.shape)

def bottom(model, x, target):
    return -top(model, x, target)
"""
COUNT = 120
X = np.random.RandomState(0).uniform(0.1, 0.9, (COUNT, 4)).astype(np.float32)
X = X[np.argsort(X[:, 0] < X[:, 1], kind="stable")]
"""Sorted by class, as a folder of images is."""
CLASSES = X[:, :2].argmax(1)
KEPT = {"top": np.array([1, 1, 0, 0]), "bottom": np.array([0, 0, 1, 1])}
LAYERS = {"input": np.eye(4), "1": 3 * np.eye(4), "logits": 6 * np.eye(4)[:, :2]}


TABLE = pd.DataFrame(np.random.RandomState(0).randn(62, 3) * [1, 1000, 1], columns=["a", "income", "c"])
TABLE.iloc[:2, 1] = np.nan


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    (folder / "nets.py").write_text(NETS)
    np.savez(folder / "x.npz", image=X.reshape(-1, 1, 2, 2))
    np.savez(folder / "few.npz", image=X[::4].reshape(-1, 1, 2, 2))
    TABLE.to_csv(folder / "rows.csv", index=False)
    return folder


def cases(folder, *names):
    """One job for them all, as every run pays for starting its processes."""

    def linear(explainer, data="x.npz", model="build"):
        network = {"source": f"{folder}/nets.py:{model}", "input_shape": [1, 2, 2]}
        return {"data.source": str(folder / data), "model": network, "explainer.name": f"{folder}/nets.py:{explainer}"}

    table = {"data.source": str(folder / "rows.csv"), "model.source": f"{folder}/nets.py:bent", "max_errors": 0.1}
    known = {
        "top": linear("top"),
        "bottom": linear("bottom"),
        "few": linear("bottom", "few.npz") | {"audit.neighbours": 29, "audit.twins": 0},
        "one class": linear("top", model="one_class"),
        "table": table | {"explainer": {"name": "union", "of": ["lrp", "random"]}, "audit.block": 62},
    }
    chosen = [{"name": name} | known[name] for name in names or known]
    return {"kind": "features", "controls": [], "audit": {"block": 60}, "cases": chosen}


@pytest.fixture(scope="module")
def run(folder, ray_cluster):
    return fpray.audit(cases(folder), folder / "run", quiet=True)


def named(run, view, where="true", names=tuple(KEPT)):
    rows = records(run, f"FROM {view} JOIN (SELECT experiment, name FROM experiments) USING (experiment) WHERE {where}")
    rows = [row for row in rows if row["name"] in names]
    assert rows
    return rows


def twins_of(job):
    plan, tracer = set_up(job)

    def twin(input_id):
        (row,) = plan.source.read([input_id])
        return twin_of(tracer, input_id, tracer.model.medium.decode(row.input))

    return twin


def test_every_point_of_a_curve_is_a_real_pairs_and_within_its_bound(run, folder):
    twin, rows = twins_of(cases(folder, "top")), named(run, "audit_curves") + named(run, "audit_second_order")
    twins = {row["input_id"]: twin(row["input_id"])[0].ravel() for row in named(run, "audit_twins")}
    for row in rows:
        step = X[row["input_id"]] - (twins[row["input_id"]] if row["twin"] else X[row["other_id"]])
        g, f = np.linalg.norm(step * KEPT[row["name"]]), np.linalg.norm(step @ LAYERS[row["layer"]])
        given, value = (g, f) if row.get("curve") == "beta" else (f, g)
        assert given <= row["epsilon"] * 1.001 and value == pytest.approx(row["value"], rel=1e-3)
        assert row.get("bound") is None or row["value"] <= row["bound"] * 1.001
    assert {row["twin"] for row in rows} == {True, False}
    assert {row.get("epsilon1") for row in rows} == {None, 0}


def test_a_linear_models_constants_curves_and_bounds_are_the_exact_ones(run):
    constants = {row["layer"]: row["lipschitz"] for row in named(run, "audit_layers")}
    assert constants == pytest.approx({"input": None, "1": 3, "logits": 2})
    # The logits are six times the top row, so beta is 6 epsilon and gamma is epsilon / 6, down to the grid's step.
    for row in named(run, "audit_curves", "name = 'top' AND layer = 'logits'"):
        slope = 6 if row["curve"] == "beta" else 1 / 6
        assert 2**-0.251 < row["value"] / (slope * row["epsilon"]) < 1.001
    # The first layer stretches all pairs alike, so Theorem 1 is tight there, and Theorem 2 but for the grid.
    for row in named(run, "audit_curves", "layer = '1' AND curve = 'beta'"):
        assert row["bound"] == pytest.approx(row["value"], rel=1e-3)
    gamma = named(run, "audit_curves", "name = 'top' AND explanation = 'first' AND curve = 'gamma'")
    for row in (row for row in gamma if row["layer"] == "input"):
        reached = [r["value"] for r in gamma if r["layer"] == "1" and r["epsilon"] / 2**0.25 < 3 * row["epsilon"]]
        assert row["bound"] == max(reached)
    for row in named(run, "audit_equivalence", "layer = 'logits'"):
        assert 0.45 < row["equivalence"] <= 0.5001 if row["name"] == "top" else row["beta"] > 1 < row["gamma"]
    for row in named(run, "audit_slopes"):
        assert (row["slope"] == 0) == row["same_class"]


def test_with_every_input_a_neighbour_the_curves_are_those_of_all_pairs(run):
    rows = named(run, "audit_curves", "layer = 'logits'", ["few"])
    steps = np.array([a - b for a, b in combinations(X[::4], 2)])
    g, f = np.linalg.norm(steps[:, 2:], axis=1), 6 * np.linalg.norm(steps[:, :2], axis=1)
    for row in rows:
        given, values = (g, f) if row["curve"] == "beta" else (f, g)
        near = given <= row["epsilon"]
        assert (row["pairs"], row["value"]) == pytest.approx((near.sum(), values[near].max()), rel=1e-4)
    assert max(row["pairs"] for row in rows) == 30 * 29 / 2


def test_the_half_that_decides_is_valid_and_the_other_leaves_the_class_behind(run):
    found = {row["name"]: row for row in named(run, "audit_validity", "explanation = 'final'")}
    top, bottom = found["top"], found["bottom"]
    assert top["held_out"] == COUNT / 3 and top["error"] == bottom["remainder_error"] < 0.2
    # In blocks of consecutive inputs, these two would seem to know the class.
    assert bottom["error_high"] > 0.5 > bottom["error_low"]
    assert top["error"] < top["random_mask_error"] and top["shared_bits"] < 0.1 and top["guess_bits"] > 0.7
    guesses = named(run, "audit_guesses", "name = 'top' AND explanation = 'final'")
    wrong = sum(row["from_explanation"] != CLASSES[row["input_id"]] for row in guesses)
    interval = binomtest(int(wrong), len(guesses)).proportion_ci(method="wilson")
    assert (top["error_low"], top["error_high"]) == pytest.approx(interval, abs=1e-6)
    share = CLASSES[[row["input_id"] for row in guesses]].mean()
    assert top["majority_error"] == pytest.approx(min(share, 1 - share))
    # With two classes, each against the rest is the same question.
    assert [r["error"] for r in records(run, "audit-classes") if r["name"] == "top"] == [top["error"]] * 4


def test_the_command_prints_a_finished_audit_and_the_folder_is_a_run_like_any(run, folder):
    done = command("audit", saved(cases(folder), folder), "--out", folder / "run")
    assert done.code == 0 and "nothing to do" in done.err and "top: recursion is not shown to change" in done.out
    assert [row["name"] for row in records(run, "summary")] == ["top", "bottom", "few", "one class", "table"]
    assert all(records(run, name) for name in named_queries() if name.startswith("audit"))
    assert fpray.verify(folder / "run", sample=3, quiet=True).passed
    with pytest.raises(JobError, match=r"audit\.block was 60 and is 70"):
        fpray.audit(cases(folder) | {"audit": {"block": 70}}, folder / "run")


def test_an_audit_leaves_its_experiments_id_alone_so_a_run_is_not_traced_again(run, folder):
    (plain,) = fpray.check(cases(folder, "top") | {"audit": None})
    assert plain["experiment"] == records(run, "FROM experiments")[0]["experiment"]


def test_inputs_that_run_again_are_audited_again_with_the_same_results_on_one_worker(run, folder, tmp_path):
    shutil.copytree(folder / "run", tmp_path / "run")
    (tmp_path / "run" / run.manifest.parts("steps")[0].file).unlink()
    again = fpray.audit(cases(folder), tmp_path / "run", workers=1, quiet=True)
    before, after = (set(each.manifest.parts("audit_pairs")) for each in (run, again))
    assert before & after and before - after
    assert again.manifest.parts("audit_twins") == run.manifest.parts("audit_twins")
    for table in (row_type.table for row_type in MEASURED_ROWS):
        assert sorted(named(again, table), key=str) == sorted(named(run, table), key=str)


def test_one_predicted_class_gives_a_message_and_no_number(run):
    (row,) = (row for row in records(run, "audit") if row["name"] == "one class")
    assert [key for key, value in row.items() if value is not None] == ["name", "conclusion"]
    assert "predicts one class" in row["conclusion"]


def test_a_table_is_measured_in_its_columns_deviations_without_its_incomplete_rows(run, folder):
    first, final = (row for row in records(run, "audit") if row["name"] == "table")
    assert "2 inputs are left out" in final["conclusion"] and first["size"] > final["size"] and final["error"] < 0.2
    assert all(0.3 < row["typical_g"] < 3 for row in named(run, "audit_equivalence", names=["table"]))
    constants = {row["layer"]: row["lipschitz"] for row in named(run, "audit_layers", names=["table"])}
    assert constants == pytest.approx({"input": None, "1": 2**0.5, "logits": 1})
    twin = twins_of(cases(folder, "table"))
    noise = [(twin(i)[0] - TABLE.iloc[i]) / TABLE.std() / twin(i)[1] for i in range(2, 22)]
    assert np.std(noise, 0) == pytest.approx([1, 1, 1], abs=0.4)


def test_a_twin_keeps_its_images_blank_pixels_and_range():
    twin = twins_of(job(controls=[]))
    for input_id, image in enumerate(images(5).numpy()):
        moved, noise = twin(input_id)
        assert (moved[image == 0] == 0).all() and moved.min() >= 0 and moved.max() <= 1
        assert (moved - image)[(image > 0.3) & (image < 0.7)].std() == pytest.approx(noise, rel=0.3)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (job(10), r"data\.limit: 10 inputs are too few"),
        (job(40, audit={"layers": ["head.7"]}), r"audit\.layers: the model runs no layer `head\.7`\. Did you mean"),
        (job(40, audit={"layer": ["head"]}), r"audit\.layer: unknown key\. Did you mean `layers`"),
        (job(40, audit={"twins": 2}), r"audit\.twins"),
        (job(40, kind="prototypes"), "only a `features` job takes `audit`"),
    ],
)
def test_a_wrong_audit_is_refused_before_anything_is_written(asked, message, tmp_path):
    with pytest.raises(JobError, match=message):
        fpray.audit(asked, tmp_path / "run")
    assert not (tmp_path / "run").exists()
