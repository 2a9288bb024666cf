"""Small versions of `benchmarks/planted`: on models whose truth is known, the verdict has to be right."""

import planting
import pytest
from contest import ahead_of_the_truth, contest, correlation, informative_though_blind
from support import demo_net, images, records
from wrong_target import aim

import fpray

N_INPUTS = 30
MODELS = {
    "fixed patch": lambda: planting.patch_model(images(1000), N_INPUTS, seed=0, roaming=False),
    "roaming patch": lambda: planting.patch_model(images(1000), N_INPUTS, seed=0, roaming=True),
    "trigger word": lambda: planting.trigger_model(N_INPUTS, seed=0),
    "table": lambda: planting.table_model(N_INPUTS, seed=0),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_truth_wins_no_blind_explainer_passes_and_lift_follows_iou(name):
    entrants = contest(MODELS[name](), seed=0)
    assert entrants[0].accuracy > 0.9 and entrants[0].iou > 0.9
    assert ahead_of_the_truth(entrants) == []
    assert informative_though_blind(entrants) == []
    assert {entrant.verdict for entrant in entrants if entrant.sort == "real"} == {"informative"}
    assert correlation(entrants, "lift") >= 0.8


def test_a_wrong_class_is_reached_on_the_blank_baseline_but_is_not_sufficient():
    wrong = aim(demo_net(), images(200), 100, {"name": "lrp"}, seed=0, wrong=True)
    right = aim(demo_net(), images(200), 100, {"name": "lrp"}, seed=0, wrong=False)
    assert wrong.reached > 0.4 and wrong.sufficient <= 0.05 and right.sufficient > 0.3


def shortcuts(model, inputs, explainer):
    traced = fpray.trace(model, inputs, explainer, controls=[])
    return [row["sentence"] for row in records(traced, "advice") if row["topic"] == "shortcut"]


def test_a_fixed_patch_is_pointed_out_and_an_honest_model_has_no_shortcut():
    planted = planting.patch_model(images(1000), 100, seed=0, roaming=False)
    (sentence,) = shortcuts(planted.model, planted.inputs, {"name": "lime", "samples": 100})
    top, left = (int(sentence.split(word)[1].split()[0]) for word in ("rows", "columns"))
    assert top in (0, 4) and left in (0, 4)  # The patch covers rows and columns 2 to 5.
    assert shortcuts(demo_net(), images(200), "lrp") == []
    assert shortcuts(demo_net(), images(200), {"name": "lime", "samples": 100}) == []


def test_a_trigger_word_is_pointed_out_with_its_class():
    planted = planting.trigger_model(60, seed=0)
    (sentence,) = shortcuts(planted.model, planted.inputs, {"name": "shap", "keep": "above-mean", "samples": 20})
    assert any(f"class {label} gather on the word “{word}”" in sentence for label, word in enumerate(planting.TRIGGERS))
