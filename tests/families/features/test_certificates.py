"""Properties, controls, depth and the checks of the theory, on models whose answers are known."""

import numpy as np
import pytest
import torch
from support import demo_net, images, linear, pixels, records
from torch import nn

import fpray

KNOWN = [[0, 1, 2], [12, 13, 14], [33, 34, 35]]


def planted():
    """Three classes read three pixels each, a fourth wins unless all three are there, and 27 pixels are noise."""
    layer = nn.Linear(36, 4)
    layer.weight.data, layer.bias.data = torch.zeros(4, 36), torch.tensor([0, 0, 0, 2.2])
    x, labels = 0.2 + 0.8 * torch.rand(90, 36, generator=torch.Generator().manual_seed(0)), torch.arange(90) % 3
    for c, own in enumerate(KNOWN):
        layer.weight.data[c, own] = 1
        x[:, own] = torch.where(labels[:, None] == c, 0.8 + 0.2 * x[:, own], 0.5 * x[:, own])
    return nn.Sequential(nn.Flatten(), layer), x.view(90, 1, 6, 6), labels


@pytest.mark.parametrize("explainer", ["lrp", "integrated-gradients", "DeepLift"])
def test_a_faithful_explainer_is_certified_on_exactly_the_known_features(explainer):
    net, x, labels = planted()
    traced = fpray.trace(net, x, explainer, labels=labels, checks=["monotone", "minimal"])
    ends = traced.sql(
        "SELECT mask FROM steps JOIN traces USING (input_id) WHERE step = n_steps AND certified ORDER BY input_id"
    )
    assert [np.flatnonzero(mask).tolist() for (mask,) in ends.fetchall()] == [KNOWN[c] for c in labels]
    (summary,), (theory,) = records(traced, "summary"), records(traced, "theory")
    assert (summary["wrong_target"], summary["random_mask"], summary["reseed"]) == (0, 0, 1)
    assert summary["verdict"] == "informative" and "under another seed" not in summary["conclusion"]
    assert (theory["monotone"], theory["minimal"], theory["fixed_points"]) == (1, 1, 90)


def test_the_controls_alone_tell_the_random_explainer_from_a_faithful_one():
    # Class 0 wins on any one of its pixels, or none, so a mask that is random is certified too.
    net, x = linear([1.0] * 3 + [0.0] * 33, (0.1, 0.0)), planted()[1]
    lucky = records(fpray.trace(net, x, "random"), "summary")[0]
    assert lucky["certified_low"] > 0.3 and lucky["preserved"] == 1 and lucky["verdict"] != "informative"

    net, x, _ = planted()
    found = {e: {r["control"]: r for r in records(fpray.trace(net, x, e), "controls")} for e in ("lrp", "random")}
    assert found["lrp"]["random_mask"]["lead_low"] > 0.9 and found["random"]["random_mask"]["lead_low"] < 0
    assert found["random"]["reseed"]["met_high"] < found["lrp"]["reseed"]["met_low"]
    assert found["random"]["wrong_target"]["overlap"] == 1 > 0.01 > found["lrp"]["wrong_target"]["overlap"]


def test_the_conclusion_says_how_far_fixed_points_move_under_another_seed():
    traced = fpray.trace(demo_net(), images(10), {"name": "lime", "samples": 100}, controls=["reseed"])
    ((overlap,),) = traced.sql("SELECT avg(control_overlap) FROM controls").fetchall()
    assert 0 < overlap < 1 and f"to an overlap of {overlap:.3f}" in records(traced, "summary")[0]["conclusion"]


def test_the_controls_against_their_definitions():
    net, x = demo_net(), images(12)
    traced = fpray.trace(net, x, "lrp", controls=["wrong_target", "random_mask", "random_weights"])
    sizes = dict(traced.sql("SELECT input_id, final_size FROM traces").fetchall())
    for row in records(traced, "FROM controls WHERE control = 'wrong_target'"):
        state, target = x[row["input_id"], None], row["control_target"]
        while True:
            (gradient,) = torch.autograd.grad(net(given := state.clone().requires_grad_())[0, target], given)
            if torch.equal(state, state := state * (gradient * state > 0)):
                break
        assert target != row["prediction"] and row["final_size"] == state.count_nonzero()
        assert row["control_met"] == (bool(state.any()) and net(state).argmax() == target)
    assert (
        dict(traced.sql("SELECT input_id, final_size FROM controls WHERE control = 'random_mask'").fetchall()) == sizes
    )
    assert (
        traced.sql("SELECT max(control_overlap) FROM controls WHERE control = 'random_weights'").fetchall()[0][0] < 0.3
    )


def test_controls_run_on_200_inputs_change_no_trace_and_can_be_turned_off():
    net, x = linear([1.0, -1, 1, 1]), torch.rand(250, 1, 2, 2, generator=torch.Generator().manual_seed(0))
    on, off = fpray.trace(net, x, "random"), fpray.trace(net, x, "random", controls=[])
    assert on.sql("SELECT count(DISTINCT input_id) FROM controls").fetchall()[0] == (200,)
    assert on.steps["mask"].equals(off.steps["mask"]) and not off.sql("FROM controls").fetchall()
    assert records(off, "summary")[0]["wrong_target"] is None


def test_each_property_has_its_own_result_at_each_step(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def dark(step, first):\n    return step['input'].sum() < first['input'].sum() / 2"
    )
    net, x, labels = demo_net(), images(15), pixels(15)[1]
    wanted = [
        "same-prediction",
        "correct-label",
        {"name": "label-in-top-k", "k": 2},
        {"name": "confidence", "at_least": 0.8},
    ]
    steps = fpray.trace(
        net, x, "random", labels=labels, properties=[*wanted, f"{tmp_path}/mine.py:dark"]
    ).steps.to_pylist()
    columns = [f"holds_{n}" for n in ("same_prediction", "correct_label", "label_in_top_k", "confidence", "dark")]
    for step in steps:
        image, label = x[step["input_id"], None], labels[step["input_id"]]
        state, first = image * torch.tensor(step["mask"]).view(28, 28), net(image).argmax()
        p = net(state).softmax(1)[0]
        expected = [
            p.argmax() == first,
            p.argmax() == label,
            label in p.topk(2).indices,
            p[first] >= 0.8,
            state.sum() < image.sum() / 2,
        ]
        assert [step[column] for column in columns] == expected and step["holds"] == all(expected)
    assert all({step[column] for step in steps} == {True, False} for column in columns)


@pytest.mark.parametrize(("p", "distance"), [("inf", 1 / 7), (2, 1 / 21**0.5), (1, 1 / 4)])
def test_the_attack_finds_a_linear_models_boundary_and_nothing_short_of_it(p, distance):
    # The margin is 1, and the distance to the boundary is that over the dual norm of the weights.
    net, x = linear([4.0, 2, 1, 0], (-2.5, 0.0)), torch.full((1, 1, 2, 2), 0.5)

    def first_step(radius):
        ball = {"name": "robust", "p": p, "radius": radius, "samples": 0}
        traced = fpray.trace(net, x, "lrp", properties=[ball], set={"model.normalize": {"mean": 0, "std": 1}})
        return traced.sql("SELECT robustness, counterexample_class, holds FROM steps WHERE step = 0").fetchall()[0]

    assert first_step(0.99 * distance) == ("no counterexample found", None, True)
    assert first_step(1.01 * distance) == ("refuted", 1, False)


def test_a_counterexample_must_be_an_image_and_the_radius_is_in_pixel_values():
    def robustness(pixel, std):
        net, ball = linear([1 * std, 0, 0, 0], (0.05 - pixel, 0.0)), {"name": "robust", "radius": 0.1}
        options = {"properties": [ball], "set": {"model.normalize": {"mean": 0, "std": std}}}
        return fpray.trace(net, torch.tensor([[[[pixel, 1], [1, 1]]]]), "lrp", **options).steps["robustness"][0].as_py()

    assert robustness(0.5, 1.0) == robustness(0.5, 0.01) == "refuted" != robustness(0.01, 1.0)


def test_stability_under_noise():
    def least(net, x, noise):
        stable = {"name": "stable", "noise": noise}
        return (
            fpray.trace(net, x, "lrp", properties=[stable], controls=[])
            .sql("SELECT min(stability), bool_and(holds_stable) FROM steps")
            .fetchall()[0]
        )

    assert least(*planted()[:2], 0.05) == (1, True)
    faint, strong = (least(demo_net(), images(2), noise) for noise in (1e-5, 0.3))
    assert strong[0] < 0.8 < 0.9 < faint[0] and (strong[1], faint[1]) == (False, True)


def test_depth_shows_where_the_class_is_lost_and_regained():
    # Class 1 reads what speaks against class 0, and is ahead once its own worst pixel has gone.
    net = linear([5.0, -1, -2, -3, -0.5], (0.0, 0.0))
    net[1].weight.data[1] = torch.tensor([0.0, 4, 2, -9, 0])
    x = torch.ones(1, 1, 1, 5)
    assert fpray.trace(net, x, "lrp").sql("SELECT size, holds FROM steps").fetchall() == [(5, True), (1, True)]
    deep = fpray.trace(net, x, {"name": "lrp", "max_removed": 0.2})
    assert deep.sql("SELECT size, holds FROM steps").fetchall() == [
        (5, True),
        (4, False),
        (3, False),
        (2, True),
        (1, True),
    ]


def test_a_step_removes_no_more_than_its_share():
    sizes = (
        fpray.trace(demo_net(), images(1), {"name": "lrp", "max_removed": 0.1}, controls=[]).steps["size"].to_numpy()
    )
    assert (-np.diff(sizes) <= np.maximum(1, sizes[:-1] // 10)).all() and sizes[0] - sizes[1] == sizes[0] // 10


def test_the_checks_of_the_theory_can_fail():
    traced = fpray.trace(demo_net(), images(6), "lrp", checks=["monotone", "minimal"], controls=[])
    assert records(traced, "theory")[0]["monotone"] < 0.7
    net, query = demo_net(), "FROM checks JOIN traces USING (input_id) JOIN steps USING (input_id) WHERE step = n_steps"
    for row in (rows := records(traced, f"SELECT input_id, mask, removable, traces.prediction {query} AND holds")):
        mask = torch.tensor(row["mask"])
        states = (mask & ~torch.eye(784, dtype=bool)[mask]).view(-1, 1, 28, 28) * images(6)[row["input_id"]]
        assert row["removable"] == (net(states).argmax(1) == row["prediction"]).sum()
    assert rows


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"properties": ["correct-label"]}, "needs labels, and input 0 has none"),
        ({"properties": [{"name": "label-in-top-k", "k": 10}], "labels": [1]}, "every label is in the top 10"),
        ({"properties": ["robustt"]}, "Did you mean `robust`"),
        ({"properties": ["robust"]}, "radius: this key is required"),
        ({"properties": ["none.py:f"]}, "there is nothing at"),
        ({"controls": ["noise"]}, "wrong_target"),
    ],
)
def test_properties_that_cannot_be_tested_are_refused(changes, message):
    with pytest.raises(fpray.JobError, match=message):
        fpray.trace(demo_net(), images(1), "lrp", **changes)
