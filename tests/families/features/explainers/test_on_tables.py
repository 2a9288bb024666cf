"""Explainers of tables, held against the libraries' own."""

import importlib.util

import numpy as np
import pandas as pd
import pytest
import shap
import torch
from lime.lime_base import LimeBase
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import pairwise_distances
from support import ROOT, first_system

import fpray
from fpray.families.features.explainers.base import Query

EXAMPLES = ROOT / "jobs" / "examples"
WINE, PENGUINS = (pd.read_csv(EXAMPLES / f"{name}-test.csv") for name in ("wine", "penguins"))
X, Y = WINE.drop(columns="label"), WINE["label"]
MEDIAN = {"baseline": "median"}
spec = importlib.util.spec_from_file_location("examples", EXAMPLES / "models.py")
examples = importlib.util.module_from_spec(spec)
spec.loader.exec_module(examples)


def scores(model, rows, explainer, target=0):
    system = first_system(model, rows, explainer | MEDIAN, [0])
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
    system = first_system(model, X, {"name": "shap"} | MEDIAN, range(len(X)))
    raw = model.decision_function(X)[:, 0]
    seeds = [subject.seed for subject in system.subjects]
    actual = system.explainer.scores(Query(system.cut, system.cut.live(), 0 * system.target, seeds))
    library = shap.TreeExplainer(model, X).shap_values(X, check_additivity=False)[..., 0]
    np.testing.assert_allclose(actual.sum(1), raw - raw.mean(), atol=1e-5)
    np.testing.assert_allclose(actual, library, atol=0.1)


def test_categorical_splits_get_the_kernel_which_is_exact_on_six_columns():
    model, rows = examples.penguins(), PENGUINS.drop(columns="species")[:5]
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


@pytest.mark.parametrize("explainer", ["integrated-gradients", "shap", "Occlusion", "KernelShap"])
def test_a_torch_module_keeps_the_columns_that_lift_it_above_the_median(explainer):
    net, rows = torch.nn.Linear(3, 2), np.array([[3.0, 3, 1], [2, 2, 2], [1, 1, 3]])
    net.weight.data, net.bias.data = torch.tensor([[1.0, -1, -1], [0, 0, 0]]), torch.tensor([3.0, 0])
    traced = fpray.trace(net, rows, {"name": explainer} | MEDIAN, background=np.tile(rows, (3, 1)))
    texts = traced.sql("SELECT text FROM steps WHERE input_id = 0").fetchall()
    assert texts == [("x0 = 3, x1 = 3, x2 = 1",), ("x0 = 3, x2 = 1",)]
