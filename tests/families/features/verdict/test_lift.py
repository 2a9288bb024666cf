"""The lift and the test for blindness, where the answer is known."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score
from support import demo_net, images, records
from torch import nn

import fpray
from fpray.families.lift import agreement

EXPLAINERS = """
import torch

def first_column(model, x, target):
    return torch.where(torch.arange(x.shape[-1]) == 0, 1, -1)

def all_columns(model, x, target):
    return torch.ones(x.shape[-1])

def times_the_confidence(model, x, target):
    return x * model(x).softmax(1)[0, target] - 0.5

def times_the_logit(model, x, target):
    return (x - 0.5) * model(x)[0, target]

def seeded_by_the_model(model, x, target):
    seed = int((model(x).abs().sum() + x.flatten().cumsum(0).sum()) * 1e4) % 2**31
    return torch.rand(x.shape, generator=torch.Generator().manual_seed(seed)) - 0.5
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(EXPLAINERS)
    return lambda name: f"{tmp_path / 'own.py'}:{name}"


class SignOfFirstColumn(nn.Module):
    """It has no weights to shuffle."""

    def forward(self, x):
        return torch.stack([-x[:, 0], x[:, 0]], 1)


def rows(n=100, shift=0.0):
    return np.random.RandomState(0).normal(size=(n, 5)) + shift


def verdict(traced):
    return records(traced, "summary")[0]["verdict"]


@pytest.mark.parametrize("shift", [0.0, 1.5], ids=["even classes", "a rare class"])
def test_the_one_cause_of_five_has_a_precision_of_1_against_a_chance_of_a_fifth(own, shift):
    traced = fpray.trace(SignOfFirstColumn(), rows(shift=shift), own("first_column"), controls=[])
    (lift,) = records(traced, "lift")
    assert lift["precision"] == 1 and lift["sufficient"] == 1
    assert lift["chance"] == pytest.approx(1 / 5, abs=0.04)
    assert lift["verdict"] == "blind"


def test_a_mask_that_lacks_a_cause_which_the_median_hides_is_not_sufficient(own):
    table = rows()
    table[:, 0] = np.where(np.arange(100) < 60, 1, -1)
    traced = fpray.trace(SignOfFirstColumn(), table, {"name": own("all_columns"), "baseline": "median"}, controls=[])
    by_class = "SELECT DISTINCT prediction, precision FROM lifts JOIN traces USING (input_id) ORDER BY 1"
    assert traced.sql(by_class).fetchall() == [(0, 1), (1, 0)]


def test_keeping_everything_has_no_lift(own):
    traced = fpray.trace(SignOfFirstColumn(), rows(), own("all_columns"), controls=[])
    assert traced.sql("SELECT DISTINCT precision, chance, lift FROM lifts").fetchall() == [(1, 1, 0)]


@pytest.mark.parametrize("model", ["weightless", "estimator"])
def test_a_real_explainer_is_informative_on_a_model_without_weights_and_a_random_one_blind(model):
    table = rows()
    if model == "weightless":
        model = SignOfFirstColumn()
    else:
        table = pd.DataFrame(table, columns=list("abcde")).assign(e=["x", "y"] * 50)
        model = OnColumnA(LogisticRegression().fit(table[["a"]], table["a"] > 0))
    assert verdict(fpray.trace(model, table, {"name": "lime", "samples": 100}, controls=[])) == "informative"
    assert verdict(fpray.trace(model, table, "random", controls=[])) == "blind"


class OnColumnA:
    def __init__(self, estimator):
        self.estimator = estimator

    def predict_proba(self, table):
        return self.estimator.predict_proba(table[["a"]])


def test_random_masks_that_do_depend_on_the_model_are_chance_on_images_with_a_blank_background(own):
    traced = fpray.trace(demo_net(), images(60), own("seeded_by_the_model"), controls=[], max_steps=1)
    (lift,) = records(traced, "lift")
    assert lift["dependence"] > 0.9 and abs(lift["lift"]) < 0.03
    assert lift["verdict"] == "chance"


@pytest.mark.parametrize("fake", ["times_the_confidence", "times_the_logit"])
def test_a_fixed_picture_is_blind_whatever_the_model_multiplies_it_by(own, fake):
    assert verdict(fpray.trace(demo_net(), images(30), own(fake), controls=[])) == "blind"


def test_a_network_whose_shuffled_weights_would_silence_it_is_tested_all_the_same():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 2))
    net[0].weight.data.zero_()[0, 0] = 40
    net[0].bias.data.fill_(-500)[0] = 0
    net[2].weight.data.zero_()[1, 0] = 1
    net[2].bias.data = torch.tensor([1.0, 0])
    (lift,) = records(fpray.trace(net, rows(), {"name": "lime", "samples": 100}, controls=[]), "lift")
    assert lift["tested"] >= 10 and lift["verdict"] == "informative"


def test_the_cause_among_rare_flags_is_informative_though_it_is_often_the_only_live_column():
    stream = np.random.RandomState(0)
    flags = np.column_stack([stream.choice([-1, 1], 200), stream.random((200, 9)) < 0.02])
    (lift,) = records(fpray.trace(SignOfFirstColumn(), flags, {"name": "lime", "samples": 100}, controls=[]), "lift")
    assert lift["precision"] == 1 and lift["verdict"] == "informative"


def test_what_the_baseline_knows_gives_no_lift_to_random_masks_that_depend_on_the_model(own):
    stream = np.random.RandomState(0)
    flags = np.column_stack([stream.choice([-1, 1], 200), stream.random((200, 19)) < 0.15])
    traced = fpray.trace(SignOfFirstColumn(), flags + 0.0, own("seeded_by_the_model"), controls=[], max_steps=1)
    assert abs(records(traced, "lift")[0]["lift"]) < 0.08


def test_the_intervals_are_students_and_the_gain_is_paired():
    traced = fpray.trace(demo_net(), images(40), "lrp", controls=[])
    stored = traced.sql("SELECT lift, first_lift FROM lifts").fetchnumpy()
    (lift,) = records(traced, "lift")
    of_lift = stats.ttest_1samp(stored["lift"], 0).confidence_interval()
    of_gain = stats.ttest_rel(stored["lift"], stored["first_lift"]).confidence_interval()
    assert [lift["lift_low"], lift["lift_high"]] == pytest.approx(of_lift, abs=1e-4)
    assert [lift["gain_low"], lift["gain_high"]] == pytest.approx(of_gain, abs=1e-4)

    one_step = fpray.trace(demo_net(), images(40), "lrp", controls=[], max_steps=1)
    assert records(one_step, "lift")[0]["lift"] == pytest.approx(lift["first_lift"]) != lift["lift"]


def test_the_sample_is_the_same_under_any_seed_and_can_be_all_or_none():
    def measured(**settings):
        traced = fpray.trace(SignOfFirstColumn(), rows(230), "random", controls=[], **settings)
        return traced.sql("SELECT input_id FROM lifts ORDER BY 1").fetchall()

    assert len(measured()) == 200 and measured() == measured(seed=1)
    assert len(measured(verdict={"sample": "all", "donors": 2})) == 230
    assert measured(verdict={"sample": 0}) == []


def test_too_little_to_tell_is_undecided_and_says_what_is_missing():
    few = fpray.trace(demo_net(), images(8), "lrp", controls=[])
    assert verdict(few) == "undecided" and "20 measured inputs" in records(few, "advice")[0]["sentence"]

    chosen = images(200)[demo_net()(images(200)).argmax(1) == 1]
    of_one_class = fpray.trace(demo_net(), chosen, "lrp", controls=[])
    assert verdict(of_one_class) == "undecided"
    assert "data.background" in records(of_one_class, "advice")[0]["sentence"]
    with_background = fpray.trace(demo_net(), chosen, "lrp", controls=[], background=images(50))
    assert records(with_background, "lift")[0]["measured"] == len(chosen)


def test_agreement_is_cohens_kappa():
    stream = np.random.RandomState(0)
    for share in (0.1, 0.5, 0.95):
        mask = stream.random(50) < share
        other = mask ^ (stream.random(50) < 0.2)
        assert agreement(mask, other) == pytest.approx(cohen_kappa_score(mask, other))
    assert agreement(np.ones(3, bool), np.ones(3, bool)) == 1
