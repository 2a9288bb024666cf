"""Deletion and insertion curves, held to Quantus, and to the models themselves on inputs that are masked by hand."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import quantus
import torch
from captum.attr import InputXGradient
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import auc
from support import ROOT, demo_net, images, job, records
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import fpray
from fpray.core.errors import JobError

ORDERINGS = Path(__file__).with_name("orderings.py")
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PIXELS = 28 * 28
PIXELS_PER_STEP = 8


def traced(model, inputs, explainer, sample="all", **settings):
    verdict = {"curves": True, "sample": sample, "donors": 2 if sample else None}
    return fpray.trace(model, inputs, explainer, controls=[], verdict=verdict, **settings)


def curves_of(results):
    return records(results, "FROM curves ORDER BY input_id")


def noisy_images(n):
    """No pixel equals the baseline, so no two scores tie."""
    noise = torch.rand(n, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    return 0.9 * torch.as_tensor(images(n)) + 0.01 + 0.05 * noise


@pytest.mark.parametrize("baseline", [0.0, 0.5])
def test_both_curves_are_those_of_quantus(baseline):
    net, x = demo_net().eval(), noisy_images(4)
    with torch.no_grad():
        confidence, target = net(x).softmax(1).max(1)
    scores = InputXGradient(net).attribute(x.clone().requires_grad_(), target).detach().numpy()
    flipping = quantus.PixelFlipping(PIXELS_PER_STEP, normalise=False, perturb_baseline=baseline, disable_warnings=True)

    def deleted(order):
        """Quantus leaves out the first point, where nothing is deleted."""
        return np.column_stack([confidence, flipping(net, x.numpy(), target.numpy(), order, device="cpu")])

    deletion = deleted(scores)
    # To insert the best first is to delete the worst first, backwards.
    insertion = deleted(-scores)[:, ::-1]
    shares = np.linspace(0, 1, PIXELS // PIXELS_PER_STEP + 1)

    rows = curves_of(traced(net, x, {"name": f"{ORDERINGS}:input_times_gradient", "baseline": baseline}))
    assert len(rows) == len(x)
    for row, deleting, inserting in zip(rows, deletion, insertion, strict=True):
        np.testing.assert_allclose(row["shares"], shares)
        np.testing.assert_allclose(row["deletion_curve"], deleting, atol=1e-4)
        np.testing.assert_allclose(row["insertion_curve"], inserting, atol=1e-4)
        assert row["deletion"] == pytest.approx(auc(shares, deleting), abs=1e-5)
        assert row["insertion"] == pytest.approx(auc(shares, inserting), abs=1e-5)


def test_a_patch_counts_by_its_pixels():
    explainer = {"name": f"{ORDERINGS}:last_first", "patch_size": 20}
    (row,) = curves_of(traced(demo_net(), noisy_images(1), explainer))
    np.testing.assert_allclose(row["shares"], np.cumsum([0, 8 * 8, 8 * 20, 20 * 8, 20 * 20]) / PIXELS)
    assert row["deletion"] == pytest.approx(auc(row["shares"], row["deletion_curve"]))


def test_ties_fall_by_the_seed_and_not_by_position():
    top_half = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(PIXELS, 2, bias=False))
    top_half[1].weight.data.zero_()[0, : PIXELS // 2] = 0.01
    x = torch.ones(2, 1, 28, 28)
    first, second = curves_of(traced(top_half, x, {"name": f"{ORDERINGS}:no_opinion"}))

    # By position, the top half would go first or last. At random, the logit falls evenly.
    evenly = torch.sigmoid(0.01 * PIXELS / 2 * (1 - torch.tensor(first["shares"])))
    np.testing.assert_allclose(first["deletion_curve"], evenly, atol=0.05)
    assert first["deletion_curve"] != second["deletion_curve"]
    assert curves_of(traced(top_half, x, {"name": f"{ORDERINGS}:no_opinion"}))[0] == first


def test_a_sampling_explainer_orders_by_the_scores_of_its_first_step():
    net, x = demo_net().eval(), noisy_images(3)
    results = traced(net, x, {"name": "lime", "samples": 30}, properties=["same-prediction"])
    firsts = records(results, "SELECT size, confidence FROM steps WHERE step = 1 ORDER BY input_id")
    for row, first in zip(curves_of(results), firsts, strict=True):
        assert row["insertion_curve"][first["size"]] == pytest.approx(first["confidence"], abs=1e-5)


def test_words_are_masked_one_by_one():
    model = AutoModelForSequenceClassification.from_pretrained(SENTIMENT).eval()
    tokenizer = AutoTokenizer.from_pretrained(SENTIMENT)

    @torch.no_grad()
    def positive(*texts):
        return model(**tokenizer(list(texts), return_tensors="pt")).logits.softmax(1)[:, 1]

    texts = ["a great film", "dull and far too long"]
    short, long = curves_of(traced((model, tokenizer), texts, {"name": f"{ORDERINGS}:last_first"}))
    whole, blank = texts[0], "[MASK] [MASK] [MASK]"
    deletion = positive(whole, "a great [MASK]", "a [MASK] [MASK]", blank)
    insertion = positive(blank, "[MASK] [MASK] film", "[MASK] great film", whole)
    np.testing.assert_allclose(short["deletion_curve"], deletion, atol=1e-4)
    np.testing.assert_allclose(short["insertion_curve"], insertion, atol=1e-4)
    np.testing.assert_allclose(long["shares"], np.linspace(0, 1, 6))


def test_columns_are_replaced_one_by_one():
    wine = pd.read_csv(ROOT / "jobs" / "examples" / "wine-test.csv")
    table = wine.drop(columns="label")
    forest = RandomForestClassifier(n_estimators=5, random_state=0).fit(table, wine["label"])
    rows = curves_of(traced(forest, table, {"name": "random", "baseline": "median"}))
    whole = forest.predict_proba(table)
    blank = forest.predict_proba(table.median().to_frame().T)[0, whole.argmax(1)]
    assert {len(row["shares"]) for row in rows} == {table.shape[1] + 1}
    np.testing.assert_allclose([row["deletion_curve"][0] for row in rows], whole.max(1), atol=1e-4)
    np.testing.assert_allclose([row["insertion_curve"][0] for row in rows], blank, atol=1e-4)


@pytest.fixture(scope="module")
def superpixels():
    """Each input has steps of its own, and the last is blank."""
    x = torch.cat([noisy_images(5), torch.zeros(1, 1, 28, 28)])
    return traced(demo_net(), x, {"name": "lrp", "features": "superpixels"})


def test_the_queries_give_the_means(superpixels):
    rows = curves_of(superpixels)
    (areas,) = records(superpixels, "curves")
    points = records(superpixels, "mean-curves")
    assert (areas["measured"], areas["errors"]) == (6, 0)
    assert areas["lift"] == records(superpixels, "lift")[0]["lift"]
    assert [point["percent"] for point in points] == list(range(101))
    for curve in ("deletion", "insertion"):
        values = [row[curve] for row in rows]
        interval = stats.ttest_1samp(values, 0).confidence_interval()
        assert areas[curve] == pytest.approx(np.mean(values))
        assert (areas[f"{curve}_low"], areas[f"{curve}_high"]) == pytest.approx(interval, abs=1e-3)
        on_grid = [np.interp(np.linspace(0, 1, 101), row["shares"], row[f"{curve}_curve"]) for row in rows]
        np.testing.assert_allclose([point[curve] for point in points], np.mean(on_grid, axis=0), atol=1e-6)


def test_a_half_finished_stage_has_no_means():
    results = traced(demo_net(), noisy_images(3), "lrp")
    results.connection.execute("CREATE TEMP TABLE so_far AS FROM curves LIMIT 2")
    results.connection.execute("CREATE OR REPLACE TEMP VIEW curves AS FROM so_far")
    assert len(curves_of(results)) == 2
    assert records(results, "curves") == []
    assert records(results, "mean-curves") == []


def test_a_model_that_fails_on_the_way_gives_an_error_and_no_area():
    class PerBrightness(torch.nn.Module):
        def forward(self, x):
            return x.flatten(1)[:, :2] / x.flatten(1).sum(1, keepdim=True)

    results = traced(PerBrightness(), noisy_images(2), {"name": f"{ORDERINGS}:no_opinion"})
    assert [row["error"] for row in curves_of(results)] == ["the model's logits are not finite at some step"] * 2
    (areas,) = records(results, "curves")
    assert (areas["measured"], areas["errors"], areas["deletion"]) == (0, 2, None)


@pytest.mark.parametrize(
    ("explainer", "sample", "cause"),
    [("lrp", 0, "can't be 0"), ({"name": "union", "of": [{"name": "lrp"}, {"name": "random"}]}, 2, "no scores")],
)
def test_curves_that_would_mean_nothing_are_refused(explainer, sample, cause):
    with pytest.raises(JobError, match=f"verdict.curves: .*{cause}"):
        traced(demo_net(), noisy_images(2), explainer, sample)


@pytest.mark.slow
def test_a_finished_run_gets_its_curves_and_verifies(ray_cluster, tmp_path):
    before = fpray.run(job(verdict={"sample": 6}), tmp_path)
    lifts = records(before, "FROM lifts ORDER BY input_id")
    assert records(before, "curves") == []

    after = fpray.run(job(verdict={"sample": 6, "curves": True}), tmp_path)
    assert records(after, "FROM lifts ORDER BY input_id") == lifts
    assert [row["input_id"] for row in curves_of(after)] == [row["input_id"] for row in lifts]
    verified = fpray.verify(tmp_path)
    assert verified.passed
    assert not verified.unreplayed
