"""Each of the audit's estimators, where the answer is known."""

from collections import OrderedDict
from math import log2
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.spatial.distance import cdist
from support import demo_net, images, linear
from torch import nn

import fpray
from fpray.core.errors import JobError
from fpray.families.features.audit import curves, layers, lipschitz, pairs
from fpray.families.features.audit.probes import Split, best_guesses
from fpray.families.features.audit.settings import Audit
from fpray.models.classifiers.classifier import adopt


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def classifier(net, x):
    """The estimators take tensors, so the medium needs only an identity and a word for messages."""
    return adopt(net, SimpleNamespace(identity="", batch_title=str), x, None)


def matrix_of(module, x):
    return torch.autograd.functional.jacobian(lambda v: module(v.view(x.shape)).flatten(), x.flatten(), vectorize=True)


def batch_norm():
    norm = nn.BatchNorm2d(2).eval()
    norm.weight.data, norm.running_var = torch.tensor([-3.0, 1.0]), torch.tensor([4.0, 0.25])
    return norm


@pytest.mark.parametrize(
    ("make", "loosest"),
    [
        (lambda: nn.Linear(9, 4), 1),
        (batch_norm, 1),
        (lambda: nn.AvgPool2d(3), 1),
        (lambda: nn.AvgPool2d(3, 1, 1), 1.1),
        (lambda: nn.Conv2d(2, 3, 3, padding=1), 1.1),
        (lambda: nn.Conv2d(2, 3, (2, 4), padding=5), 1.1),
        (lambda: nn.Conv2d(2, 3, 3, stride=3), 1),
        (lambda: nn.Conv2d(2, 4, 3, stride=2, groups=2), 3),
        (lambda: nn.Conv2d(2, 3, 2, stride=2, dilation=2), 3),
    ],
)
def test_a_linear_layers_bound_is_just_above_the_norm_of_its_matrix(make, loosest):
    module, x = make(), torch.rand(1, 2, 9, 9)
    exact = float(torch.linalg.matrix_norm(matrix_of(module, x), 2))
    assert exact * (1 - 1e-5) <= lipschitz.constant(module.requires_grad_(False), x) <= loosest * exact * (1 + 1e-5)


@pytest.mark.parametrize(
    "module",
    [
        *(kind().eval() for kind in lipschitz.STEEPEST if kind not in (nn.Flatten, nn.Unflatten)),
        nn.ELU(2),
        nn.LeakyReLU(-3),
    ],
    ids=str,
)
def test_an_activations_bound_is_its_steepest_slope(module):
    x = torch.linspace(-5, 5, 20_001, dtype=torch.float64).view(1, 1, 1, -1)
    steepest = float((module(x).diff() / x.diff()).abs().max())
    assert steepest - 1e-9 <= lipschitz.constant(module, x) <= 1.002 * steepest


@pytest.mark.parametrize("pool", [nn.MaxPool2d(2), nn.MaxPool2d(3, 2), nn.MaxPool2d(3, 1)], ids=str)
def test_a_lone_bright_pixel_reaches_the_bound_of_max_pooling(pool):
    lone = torch.eye(49).view(49, 1, 7, 7)
    assert lipschitz.constant(pool, lone) == pytest.approx(float(pool(lone).flatten(1).norm(dim=1).max()))


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def test_there_is_no_bound_across_code_that_could_do_anything():
    scale = nn.Linear(2, 2).requires_grad_(False)
    scale.weight.copy_(torch.diag(torch.tensor([3.0, 1.0])))
    net = nn.Sequential(OrderedDict(a=nn.Sequential(scale, scale), b=Residual(nn.ReLU()), c=nn.Sigmoid()))
    found = lipschitz.between(net, torch.rand(2, 2), ["input", "a", "b", "logits"])
    assert found == [{"lipschitz": 9}, {"unbounded": "no bound is known for this Residual"}, {"lipschitz": 0.25}]
    assert all("`b.0`" in row["unbounded"] for row in lipschitz.between(net, torch.rand(2, 2), ["a", "b.0", "c"]))
    scale.register_forward_hook(lambda module, given, output: 100 * output)
    assert "unbounded" in lipschitz.between(net, torch.rand(2, 2), ["input", "a"])[0]


def test_a_softmax_that_is_taken_off_is_no_part_of_the_chain():
    net, x = nn.Sequential(nn.Linear(2, 3), nn.Softmax(1)), torch.rand(3, 2)
    (found,) = lipschitz.between(classifier(net, x).net, x, ["input", "logits"])
    assert found == pytest.approx({"lipschitz": np.linalg.norm(net[0].weight, 2)})


def test_layers_come_in_the_order_in_which_they_run():
    model, x = classifier(demo_net(), images(3)), images(2)
    usual = [(layer.name, layer.width) for layer in layers.choose(model, x, Audit())]
    assert usual == [("input", 784), ("features.2", 3136), ("features.6", 1568), ("head.1", 64), ("logits", 10)]
    asked = layers.choose(model, x, Audit(layers=("head.0", "logits", "features")))
    assert [layer.name for layer in asked] == ["input", "features", "head.0", "logits"]
    relu, x = nn.ReLU(), torch.rand(3, 2)
    twice = classifier(nn.Sequential(relu, nn.Linear(2, 2), relu), x)
    with pytest.raises(JobError, match="`0` must run once"):
        layers.choose(twice, x, Audit(layers=("0",)))


def test_activations_and_jacobians_agree_with_autograd():
    net, x = nn.Sequential(nn.Linear(5, 40), nn.Tanh(), nn.Linear(40, 30), nn.ReLU(True)), torch.randn(6, 5)
    model, chosen = classifier(net, x), np.array([(0, 1), (2, 3), (4, 5)])
    whole = torch.stack([matrix_of(net[:3], row).flatten() for row in x])
    exact = (whole[::2] - whole[1::2]).norm(dim=1).numpy()
    torch.testing.assert_close(layers.Layer("2", 30).activations(model, x), net[:3](x))

    def measured(directions, seed):
        return pairs.distances(layers.Layer("2", 30, directions).jacobians(model, x, seed), chosen)

    np.testing.assert_allclose(measured(30, 0), exact, rtol=1e-5)
    np.testing.assert_allclose(np.mean([measured(10, seed) ** 2 for seed in range(60)], 0), exact**2, rtol=0.1)


def test_neighbours_on_the_sketch_are_all_but_the_nearest():
    points, classes = images(200).flatten(1), torch.arange(200) % 2
    found = pairs.neighbours(points, classes, 3, 0)
    gaps = cdist(points, points) + np.diag(np.full(200, np.inf))
    np.testing.assert_allclose(pairs.distances(points, found), gaps[*found.T], rtol=1e-5)
    assert (found[:, 1].reshape(200, 4) == gaps.argmin(1)[:, None]).any(1).mean() > 0.97
    assert (found[3::4].sum(1) % 2 == 1).all()


def test_a_slope_is_the_steepest_pair_of_its_sort():
    gradient, f, jacobian = np.array([[6, 1, 8, 0], [1, 1, 1, 0], [2, 0, 0, 0]], float)
    found = curves.slopes(gradient, f, jacobian, np.array([True, True, False, True]))
    assert list(found) == [
        curves.Slope(same_class=True, pairs=2, steepest_pair=0, slope=2),
        curves.Slope(same_class=False, pairs=1, steepest_pair=2, slope=8),
    ]


def test_scales_ignore_the_units_and_are_empty_without_a_near_pair():
    g, f, random = np.array([4, 4, 4, 2, 3.0]), np.array([10, 10, 10, 7, 8.0]), np.arange(3)
    for found in (curves.scales(g, f, random), curves.scales(g / 64, f * 8, random)):
        assert (found.beta, found.beta_pairs, found.gamma, found.gamma_pairs) == (0.7, 1, None, 0)


@pytest.mark.parametrize(
    ("flipped", "shown", "least"), [(0, [0, 1], 0), (0.2, [0, 1], 0.2), (0, [0], 0.5), (0, [], 0.5)]
)
def test_probes_reach_the_least_error_of_a_noisy_exclusive_or(flipped, shown, least):
    stream, split = np.random.RandomState(0), Split.of(1500, 0)
    bits = stream.randint(2, size=(1500, 2))
    classes = bits[:, 0] ^ bits[:, 1] ^ (stream.random(1500) < flipped)
    _, guesses = best_guesses(bits[:, shown].astype(float), classes, split, 0)
    assert (guesses != classes[split.held_out]).mean() == pytest.approx(least, abs=0.05 * bool(least))


def test_probes_never_see_the_classes_that_they_are_scored_on():
    stream, split = np.random.RandomState(0), Split.of(90, 0)
    shown, classes = stream.randn(90, 20), stream.randint(3, size=90)
    other = classes.copy()
    other[split.held_out] += 1
    np.testing.assert_equal(best_guesses(shown, classes, split, 0), best_guesses(shown, other, split, 0))


def test_information_recovers_a_noisy_channels_and_finds_none_between_independent_classes():
    connection = fpray.trace(linear([1.0]), torch.ones(1, 1, 1, 1), "lrp").connection  # Any has all the macros.
    stream = np.random.RandomState(0)

    def measured(a, b):
        connection.register("drawn", pa.table({"a": a, "b": b}))
        return connection.sql("SELECT shared_bits(a, b), bits(a) FROM drawn").fetchall()[0]

    a, flips = np.repeat([0, 1], 5000), np.arange(10_000) % 100 < 32
    assert measured(a, a ^ flips) == pytest.approx((1 + 0.32 * log2(0.32) + 0.68 * log2(0.68), 1), abs=1e-3)
    assert measured(*stream.randint(10, size=(2, 100)))[0] is None
    # Counting alone would give 0.09 bits.
    assert np.mean([measured(*stream.randint(10, size=(2, 667)))[0] for _ in range(10)]) < 0.02
