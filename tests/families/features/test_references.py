"""Background data and a baseline row of the user's, and the refusal of an input as its own background."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import MODEL, ROOT, demo_net, first_system, images, pixels, records

import fpray
from fpray.families.features.explainers.base import Query
from fpray.job.experiment import plan_run
from fpray.job.file import load
from fpray.job.parsing import plain
from fpray.job.validate import validate

EXAMPLES = ROOT / "jobs" / "examples"
RELEASED = ROOT / "tests" / "released" / "0.2.0"
ROWS = pd.DataFrame({"colour": ["blue", "green", "red"] * 4, "Leaf.Size": np.arange(12.0), "zone": [1, 2] * 6})
ENCODER = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
IS_RED = make_pipeline(ENCODER, LogisticRegression(C=100)).fit(ROWS, ROWS["colour"] == "red")
A_ROW = {"colour": "green", "Leaf.Size": 4, "zone": 1}


def refused(message):
    return pytest.raises(fpray.JobError, match=re.escape(message))


def planned(job, **changes):
    return plan_run(load(job, changes))[0]


# A row of the user's


@pytest.mark.parametrize("row", [A_ROW, ROWS.iloc[4], ROWS[4:5]], ids=["mapping", "row", "frame"])
@pytest.mark.parametrize("name", ["lime", "shap"])
def test_a_row_is_the_baseline(row, name):
    traced = fpray.trace(IS_RED, ROWS[:5], {"name": name, "baseline": row}, controls=[])
    first_masks = [step["mask"] for step in records(traced, "FROM steps WHERE step = 0 ORDER BY input_id")]
    assert first_masks == (ROWS[:5] != pd.Series(A_ROW)).to_numpy().tolist()


def test_shap_explains_against_that_row_alone():
    system = first_system(IS_RED, ROWS, {"name": "shap", "baseline": A_ROW}, [2])
    scores = system.explainer.scores(Query(system.cut, system.cut.live(), system.target, [0]))
    of_input, of_baseline = IS_RED.predict_proba(ROWS.iloc[[2, 4]])[:, 1]
    assert scores.sum().item() == pytest.approx(of_input - of_baseline)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"color": "red"}, "explainer.baseline: the model has no column `color`"),
        ({"zone": None}, "explainer.baseline: a row needs a value for every column, and lacks: zone"),
        ({"colour": "pink"}, "explainer.baseline.colour: `pink` is no category"),
        ({"colour": 1}, "explainer.baseline.colour: 1 should be text"),
        ({"zone": 3}, "explainer.baseline.zone: 3 is no category"),
        ({"Leaf.Size": "big"}, 'explainer.baseline.Leaf.Size: "big" should be a finite number'),
        ({"Leaf.Size": np.nan}, "explainer.baseline.Leaf.Size: NaN should be a finite number"),
    ],
)
def test_a_row_that_does_not_fit_is_refused(changes, message):
    with refused(message):
        fpray.trace(IS_RED, ROWS, {"name": "lime", "baseline": A_ROW | changes}, set={"model.categorical": ["zone"]})


def test_the_size_of_shaps_background_is_refused_beside_a_row():
    with refused("explainer.background: it has no effect"):
        fpray.trace(IS_RED, ROWS, {"name": "shap", "baseline": A_ROW, "background": 10})


# Background data


@pytest.mark.parametrize("baseline", ["contrast", "median"])
@pytest.mark.parametrize("name", ["lime", "shap"])
def test_one_row_with_a_background_is_explained_as_it_is_among_those_rows(name, baseline):
    """Alone, `red` would be the first of its column's categories."""
    rows = ROWS[::-1]
    query = "SELECT text, confidence FROM steps WHERE input_id = 0 ORDER BY step"
    explainer = {"name": name, "baseline": baseline}
    alone = fpray.trace(IS_RED, rows[:1], explainer, background=rows[["zone", "colour", "Leaf.Size"]])
    among = records(fpray.trace(IS_RED, rows, explainer, set={"data.limit": 1}), query)
    assert records(alone, query) == among
    assert "colour = red" in among[-1]["text"]


def test_images_are_held_against_the_background():
    x, query = images(8), "SELECT mask FROM steps WHERE input_id = 0 ORDER BY step"
    explainer = {"name": "shap", "samples": 10, "baseline": "mean"}
    alone = records(fpray.trace(demo_net(), x[:1], explainer, background=x, controls=[]), query)
    assert alone == records(fpray.trace(demo_net(), x, explainer, controls=[], set={"data.limit": 1}), query)
    assert alone != records(fpray.trace(demo_net(), x[:1], explainer, background=x[4:], controls=[]), query)


@pytest.fixture
def penguins(tmp_path):
    """A job on one penguin with a gap, whose background has no labels and is of another format."""
    rows = pd.read_csv(EXAMPLES / "penguins-test.csv")
    rows[-1:].assign(sex=None).to_csv(tmp_path / "one.csv", index=False)
    rows.drop(columns="species").to_parquet(tmp_path / "all.parquet")
    data = {"source": tmp_path / "one.csv", "background": tmp_path / "all.parquet", "columns": {"label": "species"}}
    model = {"source": f"{EXAMPLES}/models.py:penguins"}
    return {"kind": "features", "data": data, "model": model, "explainer": {"name": "lime", "samples": 50}}


@pytest.mark.slow
def test_a_job_with_a_background_runs_and_verifies(ray_cluster, penguins, tmp_path):
    run = fpray.run(penguins, tmp_path / "run", quiet=True)
    (trace,) = records(run, "FROM traces")
    assert trace["error"] is None and "sex = missing" in trace["features"]
    assert len(records(run, "FROM contrasts")) == 3
    assert fpray.verify(tmp_path / "run", quiet=True).passed


def test_the_id_follows_the_backgrounds_content_and_not_its_name(penguins, tmp_path):
    rows = pd.read_parquet(tmp_path / "all.parquet")
    rows.to_parquet(tmp_path / "same.parquet")
    rows[1:].to_parquet(tmp_path / "fewer.parquet")
    same, fewer = (planned(penguins, **{"data.background": tmp_path / f"{name}.parquet"}) for name in ("same", "fewer"))
    assert planned(penguins).id == same.id != fewer.id
    assert len(fewer.plan.background) == len(rows) - 1


def test_a_stored_row_plans_to_the_same_experiment(penguins):
    row = pd.read_csv(EXAMPLES / "penguins-test.csv").drop(columns="species").dropna().iloc[0]
    experiment = planned(penguins, **{"explainer.baseline": row})
    assert validate(plain(experiment.settings), training=False) == experiment.plan.settings


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.drop(columns="island"), "data.background: the model's column `island` is not there"),
        (lambda rows: rows.assign(bill_depth_mm="deep"), "data.background: the column `bill_depth_mm` holds text"),
        (lambda rows: rows.assign(bill_depth_mm=np.inf), "data.background: the column `bill_depth_mm` has no finite"),
    ],
)
def test_a_background_that_does_not_fit_is_refused(penguins, tmp_path, spoil, message):
    spoil(pd.read_parquet(tmp_path / "all.parquet")).to_parquet(tmp_path / "all.parquet")
    with refused(message):
        fpray.check(penguins)


def test_files_of_images_and_texts_serve_as_background(tmp_path):
    x = pixels(9)[0]
    np.savez(tmp_path / "both.npz", x_train=x[:7], x_test=x[7:])
    data = {"source": tmp_path / "both.npz", "background": tmp_path / "both.npz"}
    plan = planned({"kind": "features", "data": data, "model": {"source": MODEL}, "explainer": "shap"}).plan
    assert (len(plan.source), len(plan.background)) == (2, 7)

    (tmp_path / "texts.txt").write_text("good\nbad\n")
    job = RELEASED / "jobs" / "text.yaml"
    assert planned(job).plan.background is None
    background = planned(job, **{"data.background": tmp_path / "texts.txt"}).plan.background
    assert [row.input for row in background.read([0, 1])] == ["good", "bad"]


def test_a_background_is_refused_where_it_is_missing_or_has_no_effect():
    with refused("data.background: there is nothing at"):
        fpray.check(RELEASED / "jobs" / "table.yaml", set={"data.background": "lost.csv"})
    with refused("data.background: unknown key"):
        fpray.check(RELEASED / "jobs" / "rules.yaml", set={"data.background": "../inputs/flowers.csv"})
    with refused("data.background: unknown key"):
        fpray.trace(IS_RED, ROWS, kind="rules", background=ROWS)
    with refused("data.background: `trace` reads no files"):
        fpray.trace(IS_RED, ROWS, "lime", set={"data.background": "rows.csv"})


# An input is not its own background


@pytest.mark.parametrize("explainer", [{"name": "shap", "samples": 2}, {"name": "lrp", "baseline": "mean"}], ids=str)
def test_fewer_than_five_images_need_a_background(explainer):
    with refused("Give other inputs as `data.background`"):
        fpray.trace(demo_net(), images(4), explainer)
    assert fpray.trace(demo_net(), images(5), explainer, controls=[]).traces["error"].null_count == 5


def test_few_rows_or_a_small_sample_need_a_background():
    with refused("data.background: the median is taken from the inputs themselves"):
        fpray.trace(torch.nn.Linear(3, 2), np.eye(3), {"name": "lime", "baseline": "median"})
    with refused("explainer.background: so few of the inputs"):
        fpray.trace(demo_net(), images(8), {"name": "shap", "background": 1})
