"""Tables with their models, held against the libraries' own explainers."""

import importlib.util
from functools import partial

import numpy as np
import pandas as pd
import pytest
import shap
import torch
from lime.lime_base import LimeBase
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from support import ROOT, first_system, records

import fpray
from fpray.families.features.explainers.base import Query
from fpray.inputs.settings import Data
from fpray.inputs.table.source import held_table, open_table
from fpray.models.classifiers.settings import TableModel
from fpray.models.classifiers.tabular import adopt_table

EXAMPLES = ROOT / "jobs" / "examples"
WINE, PENGUINS = (pd.read_csv(EXAMPLES / f"{name}-test.csv") for name in ("wine", "penguins"))
X, Y = WINE.drop(columns="label"), WINE["label"]
spec = importlib.util.spec_from_file_location("examples", EXAMPLES / "models.py")
examples = importlib.util.module_from_spec(spec)
spec.loader.exec_module(examples)


def scores(model, rows, explainer, target=0):
    system = first_system(model, rows, explainer, [0])
    actual = system.explainer.scores(Query(system.cut, system.cut.live() | True, torch.tensor([target]), [7]))
    return actual[0], system.explainer.settings


@pytest.mark.parametrize("binary", [False, True])
def test_tree_models_get_shaps_tree_explainer(binary):
    kind = GradientBoostingClassifier if binary else RandomForestClassifier
    model = kind(n_estimators=10, random_state=0).fit(X, Y == 1 if binary else Y)
    actual, settings = scores(model, X, {"name": "shap"})
    # Not to the last digit: the library misroutes a background row that lies on a threshold.
    expected = shap.TreeExplainer(model, X).shap_values(X[:1], check_additivity=False)[0]
    np.testing.assert_allclose(actual, -expected if binary else expected[:, 0], atol=5e-3)
    assert settings.algorithm == "tree" and actual.abs().max() > 0.05


def test_tree_scores_add_up_where_values_lie_on_thresholds():
    model = examples.wine()
    system, raw = first_system(model, X, {"name": "shap"}, range(len(X))), model.decision_function(X)[:, 0]
    actual = system.explainer.scores(Query(system.cut, system.cut.live(), 0 * system.target, system.seeds))
    library = shap.TreeExplainer(model, X).shap_values(X, check_additivity=False)[..., 0]
    np.testing.assert_allclose(actual.sum(1), raw - raw.mean(), atol=1e-5)
    np.testing.assert_allclose(actual, library, atol=0.1)


def test_categorical_splits_get_the_kernel_which_is_exact_on_six_columns():
    model, rows = examples.penguins(), PENGUINS.drop(columns="species")[:4]
    actual, settings = scores(model, rows, {"name": "shap"})

    def value(masks):
        kept = masks.repeat(len(rows), 0) > 0
        mixed = {
            name: np.where(kept[:, i], rows[name][0], np.tile(rows[name], len(masks))) for i, name in enumerate(rows)
        }
        return model.predict_proba(pd.DataFrame(mixed))[:, 0].reshape(len(masks), -1).mean(1)

    np.testing.assert_allclose(
        actual, shap.explainers.Exact(value, np.zeros((1, 6)))(np.ones((1, 6))).values[0], atol=1e-6
    )
    assert settings.algorithm == "kernel"


@pytest.mark.parametrize("engine", ["tuned", "reference"])
def test_lime_is_limes_regression_on_medians_and_modes(engine):
    model, rows = examples.penguins(), PENGUINS.drop(columns="species")
    typical = rows.median(numeric_only=True).to_dict() | {name: rows[name].mode()[0] for name in ("island", "sex")}
    z = np.random.RandomState(7).randint(0, 2, (200, 6))
    z[0] = 1
    mixed = pd.DataFrame({name: np.where(z[:, i], rows[name][0], typical[name]) for i, name in enumerate(rows)})
    distances = pairwise_distances(z, z[:1], metric="cosine").ravel()
    library = LimeBase(lambda d: np.sqrt(np.exp(-(d**2) / 0.25**2)))
    _, weights, *_ = library.explain_instance_with_data(z, model.predict_proba(mixed), distances, 0, 6, "none")
    actual, _ = scores(model, rows, {"name": "lime", "samples": 200, "engine": engine})
    np.testing.assert_allclose(actual, [weight for _, weight in sorted(weights)], atol=1e-8)


def test_labels_and_columns_are_matched_by_name():
    rows = PENGUINS.dropna().assign(y=lambda frame: np.where(frame["species"] == "Gentoo", 1, -1))
    encoder = make_column_transformer((OneHotEncoder(), ["island"]), ("passthrough", ["bill_depth_mm"]))
    model = make_pipeline(encoder, LogisticRegression()).fit(rows[["island", "bill_depth_mm"]], rows["y"])
    upper_case = rows[["sex", "bill_depth_mm", "island"]].rename(columns=str.upper)
    traces = records(fpray.trace(model, upper_case, "random", labels=rows["y"]), "FROM traces")
    assert [model.classes_[t["label"]] for t in traces] == rows["y"].tolist()
    assert traces[0]["SEX"] == rows["sex"].iloc[0]
    predictions = model.predict(rows[["island", "bill_depth_mm"]])
    assert [model.classes_[t["prediction"]] for t in traces] == predictions.tolist()
    with pytest.raises(fpray.JobError, match="no class named `0`"):
        fpray.trace(model, upper_case, "random", labels=rows["y"].clip(0))
    with pytest.raises(fpray.JobError, match="column `island` is not there"):
        fpray.trace(model, upper_case.drop(columns="ISLAND"), "random")
    with pytest.raises(fpray.JobError, match="needs the model's gradient"):
        fpray.trace(model, upper_case, "integrated-gradients")


@pytest.mark.parametrize("explainer", ["integrated-gradients", "shap", "Occlusion", "KernelShap"])
def test_a_torch_module_keeps_the_columns_that_lift_it_above_the_median(explainer):
    net, rows = torch.nn.Linear(3, 2), np.array([[3.0, 3, 1], [2, 2, 2], [1, 1, 3]])
    net.weight.data, net.bias.data = torch.tensor([[1.0, -1, -1], [0, 0, 0]]), torch.tensor([3.0, 0])
    texts = fpray.trace(net, rows, explainer).sql("SELECT text FROM steps WHERE input_id = 0").fetchall()
    assert texts == [("x0 = 3, x1 = 3, x2 = 1",), ("x0 = 3, x2 = 1",)]


def test_the_example_runs_and_verifies(ray_cluster, tmp_path):
    run = fpray.run(ROOT / "jobs" / "tables.yaml", tmp_path, set={"data.limit": 5, "explainer.name": "shap"})
    totals = run.sql("SELECT count(*), count(error), rate(prediction = label) FROM traces").fetchall()
    assert totals == [(10, 0, pytest.approx(1, abs=0.2))]
    assert fpray.verify(tmp_path, sample=2).passed


@pytest.mark.parametrize("values", [[" a", " b"], ["None", "x"], ["01", "1"], [2, 3], [True, False]], ids=str)
@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_the_model_sees_the_values_that_it_was_fitted_on(tmp_path, values, form):
    rows = pd.DataFrame({"c": values * 10})
    encoder = OneHotEncoder(handle_unknown="ignore")
    if values == [2, 3]:
        encoder = make_pipeline(FunctionTransformer(lambda x: x.astype(str)), encoder)
    fitted = make_pipeline(encoder, LogisticRegression()).fit(rows, [0, 1] * 10)
    if form == "frame":
        read = partial(held_table, rows, None)
    else:
        getattr(rows, f"to_{form}")(tmp_path / f"t.{form}", index=False)
        read = partial(open_table, Data(source=f"t.{form}"), tmp_path)
    model, table = adopt_table(fitted, read, TableModel(source="-"))
    np.testing.assert_allclose(model.logits(torch.from_numpy(table.values)[:, None]).exp(), fitted.predict_proba(rows))


def test_class_names_gaps_and_thresholds_of_an_estimator():
    rows, y = X[["alcohol", "ash"]][:20], (Y[:20] > 0).astype(int)
    model, names = LogisticRegression().fit(rows, y), {"model.classes": ["first", "other"]}
    traces = records(fpray.trace(model, rows.mask(rows == rows.iloc[0, 0]), "shap", labels=y, set=names), "FROM traces")
    assert [t["label"] for t in traces] == y.tolist()
    assert "`alcohol` is missing" in traces[0]["error"]
    assert not traces[1]["error"]
    with pytest.raises(fpray.JobError, match="outputs are 0, 1, in that order"):
        fpray.trace(model, rows, "random", set={"model.classes": ["1", "0"]})
    with pytest.raises(fpray.JobError, match="`predict` is not the likeliest"):
        fpray.trace(FixedThresholdClassifier(model, threshold=0.05).fit(rows, y), rows, "random")


def test_classes_that_are_named_by_numbers_are_matched_by_name():
    traced = fpray.trace(
        torch.nn.Linear(1, 3), np.eye(3)[:, :1], "random", labels=[2, 10, 1], set={"model.classes": ["1", "10", "2"]}
    )
    assert traced.traces["label"].to_pylist() == [2, 1, 0]
