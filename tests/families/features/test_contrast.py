"""`baseline: contrast`, on models whose causes are known."""

import numpy as np
import pandas as pd
import pytest
import shap
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from support import first_system, records

import fpray
from fpray.families import family
from fpray.families.features.audit.block import Auditor, Block, Point
from fpray.families.features.audit.rows import EXPLANATIONS
from fpray.families.features.audit.settings import Audit
from fpray.families.features.audit.twins import twin_of
from fpray.families.features.explainers.base import Query
from fpray.job.file import load_for_objects

N_ROWS = 400
FINAL = "FROM traces t JOIN steps s USING (input_id) WHERE step = n_steps ORDER BY input_id"


def table(**shares):
    """Columns of 0 and 1, each with its share of ones, and one of noise."""
    stream = np.random.default_rng(0)
    columns = {name: (stream.random(N_ROWS) < share).astype(int) for name, share in shares.items()}
    return pd.DataFrame(columns | {"noise": stream.normal(size=N_ROWS).round(2)})


def tree(rows, classes):
    return DecisionTreeClassifier(random_state=0).fit(rows, classes)


def explained(model, rows, explainer, n_inputs=40, **keys):
    """The columns that are left of each input."""
    traced = fpray.trace(model, rows[:n_inputs], explainer, background=rows, **{"controls": []} | keys)
    finals = records(traced, f"SELECT mask, holds {FINAL}")
    assert len(finals) == n_inputs and all(final["holds"] for final in finals)
    assert all(row["baseline_prediction"] != row["prediction"] for row in records(traced, "FROM contrasts"))
    return [set(rows.columns[final["mask"]]) for final in finals]


def tracer_of(model, rows, explainer):
    job = load_for_objects("features", {"explainer": explainer}, None)
    plan = family("features").plan_objects(job, model, rows, None)
    return plan.program.start(plan.program.load("cpu"))


SMOKERS = table(smoker=0.6)
SMOKER_TREE = tree(SMOKERS, SMOKERS["smoker"])
KERNEL = {"name": "shap", "algorithm": "kernel"}


@pytest.mark.parametrize("explainer", ["shap", KERNEL, "Occlusion", {"name": "lime", "keep": "mass"}], ids=str)
def test_a_cause_that_most_rows_have_is_the_whole_explanation(explainer):
    kept = explained(SMOKER_TREE, SMOKERS, explainer, n_inputs=8)
    assert kept == [{"smoker"}] * 8


@pytest.mark.parametrize("explainer", ["shap", "lime"])
def test_a_forest_keeps_the_cause_that_the_median_hides(explainer):
    forest = RandomForestClassifier(10, random_state=0).fit(SMOKERS, SMOKERS["smoker"])
    kept = explained(forest, SMOKERS, explainer, n_inputs=8)
    assert all("smoker" in columns for columns in kept)
    by_median = fpray.trace(forest, SMOKERS[:8], {"name": explainer, "baseline": "median"}, background=SMOKERS)
    has_cause = [final["mask"][0] for final in records(by_median, f"SELECT mask {FINAL}")]
    assert has_cause == (SMOKERS["smoker"][:8] == 0).tolist()


@pytest.mark.parametrize(("combine", "share", "deciding"), [("any", 0.2, 1), ("all", 0.8, 0)])
def test_or_and_and_show_every_cause(combine, share, deciding):
    """One column with the deciding value settles the class. Without any, all three are needed."""
    rows = table(a=share, b=share, c=share)
    causes = rows[["a", "b", "c"]]
    kept = explained(tree(rows, getattr(causes, combine)(axis=1)), rows, "shap")
    for columns, (_, row) in zip(kept, causes.iterrows(), strict=False):
        assert columns == (set(row.index[row == deciding]) or {"a", "b", "c"})


def test_xor_gets_a_baseline_of_the_other_class_and_shows_both_causes():
    # The medians of class 1 are (0, 0), which is of class 0.
    rows = pd.DataFrame([(1, 0), (0, 1)] * 10 + [(0, 0)] * 5 + [(1, 1)] * 6, columns=["a", "b"])
    kept = explained(tree(rows, rows["a"] ^ rows["b"]), rows, "shap", n_inputs=len(rows))
    assert kept == [{"a", "b"}] * len(rows)


def test_the_middle_class_shows_both_of_its_causes():
    rows = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (N_ROWS, 3)), columns=["x", "y", "noise"])
    is_middle = (rows[["x", "y"]].abs() < 0.8).all(axis=1)
    classes = np.where(is_middle, 1, np.where(rows["x"] < 0, 0, 2))
    kept = explained(tree(rows, classes), rows, "Occlusion")
    of_middle = [columns for columns, middle in zip(kept, is_middle, strict=False) if middle]
    assert len(of_middle) > 10 and all(columns == {"x", "y"} for columns in of_middle)


def test_a_gap_can_be_the_cause():
    rows = SMOKERS.assign(smoker=SMOKERS["smoker"].where(SMOKERS["smoker"] == 1))
    model = tree(rows, rows["smoker"].isna())
    kept = explained(model, rows, KERNEL, n_inputs=8)
    assert kept == [{"smoker"}] * 8
    with pytest.raises(fpray.JobError, match="a missing value, which captum can't take"):
        fpray.trace(model, rows, "Occlusion")


@pytest.mark.parametrize(
    "explainer",
    ["integrated-gradients", "DeepLift", "KernelShap", "shap", {"name": "shap", "algorithm": "gradient"}],
    ids=str,
)
def test_a_torch_module_keeps_its_cause(explainer):
    net = torch.nn.Linear(2, 2)
    net.weight.data, net.bias.data = torch.tensor([[-4.0, 0], [4, 0]]), torch.tensor([2.0, -2])
    kept = explained(net, SMOKERS, explainer, n_inputs=8)
    assert all("smoker" in columns for columns in kept)


def test_shap_explains_any_target_against_the_rows_outside_the_inputs_own_class():
    rows = table(a=0.5, b=0.5)[:60]
    classes = rows["a"] + rows["b"]
    model = tree(rows, classes)
    system = first_system(model, rows, {"name": "shap"}, range(8))
    wrong = (system.target + 1) % 3
    scores = system.explainer.scores(Query(system.cut, system.cut.live(), wrong, range(8)))
    for row in range(8):
        library = shap.TreeExplainer(model, rows[classes != classes[row]])
        np.testing.assert_allclose(scores[row], library.shap_values(rows[row : row + 1])[0, :, wrong[row]], atol=1e-6)


def test_the_recorded_rows_are_the_baselines_and_a_property_sees_them(tmp_path):
    (tmp_path / "mine.py").write_text("def smokes(step, first):\n    return step['input']['smoker'] == 1\n")
    traced = fpray.trace(SMOKER_TREE, SMOKERS[:40], "random", properties=[f"{tmp_path}/mine.py:smokes"])
    recorded = records(traced, "FROM contrasts ORDER BY prediction")
    noises = [SMOKERS[:40].query(f"smoker == {value}")["noise"].quantile(interpolation="lower") for value in (1, 0)]
    assert [row["baseline"] for row in recorded] == [
        ["smoker = 1", f"noise = {noises[0]}"],
        ["smoker = 0", f"noise = {noises[1]}"],
    ]
    steps = records(traced, "FROM steps")
    assert any(not step["mask"][0] for step in steps)
    assert all(step["holds_smokes"] == (step["prediction"] == 1) for step in steps)


def test_a_twin_has_noise_in_a_cause_that_equals_the_median():
    tracer = tracer_of(SMOKER_TREE, SMOKERS, {"name": "random"})
    assert twin_of(tracer, 0, np.array([1.0, 0.123])).decoded[0] != 1


def test_an_audit_does_not_read_the_class_from_the_baseline():
    tracer = tracer_of(SMOKER_TREE, SMOKERS, {"name": "random"})
    masks = dict.fromkeys(EXPLANATIONS, np.zeros(2, bool))
    points = [Point(i, row, int(row[0]), masks) for i, row in enumerate(SMOKERS[:40].to_numpy())]
    block = Block(Auditor(tracer, Audit(), [], 40), 0, points, [])
    assert len(block.masked(torch.zeros(40, 2, dtype=torch.bool)).unique(dim=0)) == 1


def test_a_background_of_one_class_serves_only_the_inputs_of_others():
    smokers, others = SMOKERS.query("smoker == 1"), SMOKERS.query("smoker == 0")
    traced = fpray.trace(SMOKER_TREE, smokers[:1], "shap", background=others)
    assert records(traced, f"SELECT s.text {FINAL}") == [{"text": "smoker = 1"}]
    for inputs, background in [(smokers[:1], None), (smokers, None), (SMOKERS, smokers)]:
        with pytest.raises(fpray.JobError, match=r"data\.background: an input of class `1`.*explainer\.baseline"):
            fpray.trace(SMOKER_TREE, inputs, "lime", background=background)


def test_a_cause_at_the_mode_shows_in_the_few_inputs_that_have_it():
    stream = np.random.RandomState(0)
    flags = stream.random((1500, 2)) < [0.7, 0.03]
    table = pd.DataFrame(flags.astype(int), columns=["smoker", "gene"]).assign(pressure=stream.normal(size=1500))
    tree = DecisionTreeClassifier().fit(table, (table["pressure"] > 0) | flags.all(1))
    few = table[(table["pressure"] < 0) & flags.all(1)]
    traced = fpray.trace(tree, few, "shap", background=table, controls=[])
    masks = traced.sql("SELECT DISTINCT mask FROM steps JOIN traces USING (input_id) WHERE step = n_steps")
    assert masks.fetchall() == [([True, True, False],)]


def test_an_input_that_is_given_as_its_own_background_is_refused():
    row = np.ones((1, 2))
    with pytest.raises(fpray.JobError, match="input 0 against itself"):
        fpray.trace(torch.nn.Linear(2, 2), row, {"name": "shap", "baseline": "median"}, background=row)
