"""`same-prediction` stays beside any list of properties, unless it is switched off by name."""

import pytest
import torch
from support import job, linear

import fpray
from fpray.job.validate import validate, validate_stored

OFF = {"name": "same-prediction", "enabled": False}
ANY = "mine.py:anything"


def point(kind, properties):
    explainer = {"name": "lrp"} if kind == "features" else {}
    files = {"data": {"source": "-"}, "model": {"source": "-"}}
    return {"kind": kind, **files, "explainer": explainer, "properties": properties}


def names(settings):
    return [wanted.name for wanted in settings.properties]


def test_a_trace_that_changes_class_is_certified_only_with_the_switch(tmp_path):
    # LRP drops the second pixel, which speaks against class 0, and against class 1 more so.
    net = linear([2.0, -1.0], (0.0, 0.0))
    net[1].weight.data[1] = torch.tensor([3.0, -5.0])
    (tmp_path / "mine.py").write_text("def anything(step, first):\n    return True")

    def verdict(*properties):
        traced = fpray.trace(net, torch.ones(1, 1, 1, 2), "lrp", properties=[f"{tmp_path}/{ANY}", *properties])
        return traced.sql("SELECT prediction, final_prediction, outcome, certified FROM traces").fetchall()

    assert verdict() == [(0, 1, "fixed_point", False)]
    assert verdict(OFF) == [(0, 1, "fixed_point", True)]


@pytest.mark.parametrize("kind", ["features", "prototypes", "rules", "sae"])
def test_every_family_tests_it_unless_it_is_switched_off(kind):
    def tested(*properties):
        return names(validate(point(kind, list(properties)), training=False))

    assert tested(ANY) == ["same-prediction", "custom"]
    assert tested(ANY, "same-prediction") == ["custom", "same-prediction"]
    assert tested(ANY, OFF) == tested(OFF, ANY) == ["custom"]
    assert names(validate_stored(point(kind, [{"name": "custom", "source": ANY}]))) == ["custom"]


def test_saying_it_or_leaving_it_out_is_one_experiment():
    def experiment(*properties):
        return fpray.check(job(2, properties=[*properties, "correct-label"]))[0]["experiment"]

    assert experiment() == experiment("same-prediction") == experiment(OFF | {"enabled": True}) != experiment(OFF)


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ([], "list one or more"),
        ([OFF], "list one or more"),
        ([ANY, OFF, "same-prediction"], "each once"),
        ([ANY, OFF, OFF], "each once"),
        ([ANY, OFF | {"enabled": 0}], "properties.enabled: 0 should be a valid boolean"),
        ([ANY, OFF | {"enabled": "no"}], "properties.enabled: .* should be a valid boolean"),
        ([ANY, OFF | {"k": 2}], "properties.k: same-prediction has no such setting"),
        ([{"name": "correct-label", "enabled": False}], "properties.enabled: .* belongs to same-prediction"),
    ],
)
def test_a_switch_that_is_unclear_is_refused(properties, message):
    with pytest.raises(fpray.JobError, match=message):
        validate(point("features", properties), training=False)
