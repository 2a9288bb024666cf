"""Tables with their models: how columns, labels and values get from one to the other."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from support import ROOT, records

import fpray
from fpray.inputs.settings import Data
from fpray.inputs.table.medium import TableMedium
from fpray.inputs.table.source import Expected, held_table, open_table
from fpray.models.classifiers.settings import TableModel
from fpray.models.classifiers.tabular import adopt_table

EXAMPLES = ROOT / "jobs" / "examples"
WINE, PENGUINS = (pd.read_csv(EXAMPLES / f"{name}-test.csv") for name in ("wine", "penguins"))
X, Y = WINE.drop(columns="label"), WINE["label"]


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


@pytest.mark.slow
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
    np.testing.assert_allclose(
        model.logits(torch.from_numpy(table.rows(range(20)))[:, None]).exp(), fitted.predict_proba(rows)
    )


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
    explainer = {"name": "random", "baseline": {"x0": 0}}
    traced = fpray.trace(
        torch.nn.Linear(1, 3), np.eye(3)[:, :1], explainer, labels=[2, 10, 1], set={"model.classes": ["1", "10", "2"]}
    )
    assert traced.traces["label"].to_pylist() == [2, 1, 0]


def test_any_two_categories_are_equally_far_apart():
    table = held_table(pd.DataFrame({"colour": list("abcd"), "mass": [0.0, 0, 8, 8]}), None, Expected())
    vectors = TableMedium(table.layout).vectors(torch.from_numpy(table.rows(range(4)))[:, None])
    assert torch.cdist(vectors, vectors)[0].tolist() == pytest.approx([0, 1, 5**0.5, 5**0.5])
