"""A key of an explainer that would have no effect is refused."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier
from support import demo_net, first_system, images, job
from tiny_nets import bert

import fpray

ROWS = np.random.RandomState(0).rand(20, 3)
KERNEL = {"name": "shap", "algorithm": "kernel"}


def model_and_inputs(medium):
    if medium == "text":
        return bert(), ["a dull film"]
    if medium == "table":
        return DecisionTreeClassifier().fit(ROWS, ROWS[:, 0] > 0.5), ROWS
    return demo_net(), images(5)


@pytest.mark.parametrize(
    ("medium", "explainer", "idle"),
    [
        ("images", {"name": "random"}, {"engine": "reference"}),
        ("images", {"name": "Saliency"}, {"engine": "reference"}),
        ("images", {"name": "Saliency"}, {"method": "DeepLift"}),
        ("images", {"name": "Saliency"}, {"layer": "features"}),
        ("images", {"name": "Saliency"}, {"corrected": True}),
        ("images", {"name": "lrp"}, {"epsilon": 1e-12}),
        ("images", KERNEL, {"engine": "reference"}),
        ("images", KERNEL, {"background": 10}),
        ("text", {"name": "shap"}, {"engine": "reference"}),
        ("text", {"name": "shap"}, {"background": 10}),
        ("text", {"name": "lime"}, {"patch_size": 2}),
        ("table", {"name": "shap"}, {"engine": "reference"}),
        ("table", {"name": "shap"}, {"samples": 10}),
    ],
    ids=str,
)
def test_it_is_refused_alone_and_in_a_combination(medium, explainer, idle):
    model, inputs = model_and_inputs(medium)
    (key,) = idle
    for block in (explainer | idle, {"name": "union", "of": ["random", explainer | idle]}):
        with pytest.raises(fpray.JobError, match=rf"`{key}`|explainer\.{key}"):
            fpray.trace(model, inputs, block)
    first_system(model, inputs, explainer, [0])


@pytest.mark.parametrize("idle", [{"engine": "reference"}, {"source": "other.py:explain"}], ids=str)
def test_so_it_is_for_a_users_function(idle):
    with pytest.raises(fpray.JobError, match="has no effect"):
        fpray.trace(demo_net(), images(1), {"name": "mine.py:explain"} | idle)


@pytest.mark.parametrize(
    ("medium", "explainer"),
    [
        ("table", KERNEL | {"samples": 10, "background": 10}),
        ("images", {"name": "lrp", "rule": "z+", "epsilon": 1e-12}),
    ],
)
def test_the_same_keys_are_taken_where_they_count(medium, explainer):
    settings = first_system(*model_and_inputs(medium), explainer, [0]).explainer.settings
    assert {key: getattr(settings, key) for key in explainer} == explainer


def test_shaps_default_algorithm_has_one_id_whether_or_not_it_is_spelt_out():
    left_out, spelt_out = (
        fpray.check(job(explainer={"name": "shap"} | keys))[0]["experiment"] for keys in ({}, {"algorithm": "gradient"})
    )
    assert left_out == spelt_out
