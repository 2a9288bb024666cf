"""Explainers whose scores are never negative get a keep rule under which they remove something."""

import pytest
from support import demo_net, images, records

import fpray

Z_PLUS = {"name": "lrp", "rule": "z+"}


def traced(explainer):
    return fpray.trace(demo_net(), images(3), explainer, controls=[])


@pytest.mark.parametrize(
    "explainer",
    [
        Z_PLUS,
        {"name": "Saliency"},
        {"name": "captum", "method": "Saliency"},
        {"name": "union", "of": [Z_PLUS, "Saliency"]},
    ],
    ids=str,
)
def test_by_default_they_remove_much_and_not_all(explainer):
    for trace in traced(explainer).traces.to_pylist():
        assert trace["outcome"] == "fixed_point" and 0 < trace["final_size"] < 0.9 * trace["size"]


@pytest.mark.parametrize(
    "explainer",
    [
        Z_PLUS | {"keep": "positive"},
        {"name": "lrp", "rule": "gamma"},
        {"name": "captum", "method": "Saliency", "options": {"abs": False}},
        {"name": "Saliency", "options": {"abs": False}},
    ],
    ids=str,
)
def test_a_given_rule_stays_and_so_does_that_of_signed_scores(explainer):
    kept_by = records(traced(explainer), "SELECT settings->>'$.explainer.keep' AS keep FROM experiments")
    assert kept_by == [{"keep": "positive"}]
