"""Each tuned explainer against its library, and LRP against its rules as the papers state them."""

import numpy as np
import pytest
import torch
from support import assert_close, demo_net, images, scores
from torch import nn

import fpray
from fpray.families.features.explainers.registry import REFERENCE, TUNED

SIGNED = {"mean": 0.3, "std": 0.4}


@pytest.mark.parametrize(
    ("explainer", "model"),
    [
        ({"name": "lime"}, {}),
        ({"name": "lime", "samples": 100, "features": "superpixels", "baseline": "blur"}, {"normalize": SIGNED}),
        ({"name": "lime", "samples": 30, "features": "patches", "patch_size": 3, "kernel_width": 0.5}, {}),
        ({"name": "shap"}, {}),
        ({"name": "shap", "samples": 20, "features": "patches"}, {"normalize": SIGNED, "dtype": "float64"}),
        ({"name": "integrated-gradients"}, {}),
        ({"name": "integrated-gradients", "baseline": "mean", "samples": 7}, {"normalize": SIGNED}),
        ({"name": "lrp"}, {}),
        ({"name": "lrp", "epsilon": 0.1, "baseline": 0.5}, {}),
        ({"name": "lrp", "rule": "z+"}, {}),
        ({"name": "lrp", "rule": "z+"}, {"normalize": SIGNED}),
        ({"name": "lrp", "rule": "gamma"}, {"dtype": "float64"}),
        ({"name": "lrp", "rule": "gamma", "gamma": 1.0}, {"normalize": SIGNED, "dtype": "float64"}),
    ],
    ids=str,
)
def test_tuned_and_reference_give_the_same_scores(explainer, model):
    assert TUNED[explainer["name"]] is not REFERENCE[explainer["name"]]
    x = images(5)
    if "normalize" in model:
        # A flat background that isn't zero makes ties in max pooling, which rounding breaks either way.
        x = 0.9 * x + 0.1 * torch.rand(x.shape, generator=torch.Generator().manual_seed(0))
    tuned, reference = (scores(demo_net(), x, explainer | {"engine": e}, **model) for e in ("tuned", "reference"))
    # In float32 a unit at the very edge of its ReLU, in one of 200 samples, can fall either way.
    assert_close(tuned, reference, 1e-2 if explainer == {"name": "shap"} else 1e-4)


@pytest.mark.parametrize("name", ["lime", "shap", "lrp", "integrated-gradients"])
def test_both_engines_on_colour_images_that_are_not_square(name):
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(60, 9), nn.Tanh()),
        nn.Linear(9, 3),
    )
    x = torch.rand(5, 3, 8, 12)
    assert_close(*(scores(net, x, {"name": name, "engine": engine}) for engine in ("tuned", "reference")))


def test_the_reference_leaves_numpys_global_stream_alone():
    np.random.seed(1)
    scores(demo_net(), images(5), {"name": "shap", "engine": "reference", "samples": 2})
    assert np.random.rand() == np.random.RandomState(1).rand()


@pytest.mark.parametrize("settings", [{"epsilon": 0.05}, {"rule": "z+"}, {"rule": "gamma", "gamma": 0.5}], ids=str)
def test_lrp_against_its_rules_written_out(settings):
    torch.manual_seed(1)
    net = nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 3))
    x = torch.rand(3, 1, 4, 4)
    found = scores(net, x, {"name": "lrp"} | settings, thin=False, normalize=SIGNED, dtype="float64")

    net.double().requires_grad_(False)
    for i, image in enumerate((x.double() - 0.3) / 0.4):
        relevance = net(image[None])[0] * torch.eye(3)[i]
        relevance = relevance.abs() if settings.get("rule") == "z+" else relevance
        for depth in (5, 3, 1):
            contributions, bias = net[depth].weight * net[:depth](image[None]), net[depth].bias
            if settings.get("rule") == "z+":
                contributions, bias = contributions.relu(), 0
            elif settings.get("rule") == "gamma":
                contributions = contributions + 0.5 * contributions.relu()
            z = contributions.sum(1) + bias
            relevance = (relevance / (z + settings.get("epsilon", 1e-9) * torch.where(z < 0, -1, 1))) @ contributions
        assert_close(found[i : i + 1], relevance[None], 1e-6)


class Residual(nn.Module):
    """No biases, so that relevance is conserved. One ReLU serves twice, in place."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 3, bias=False), nn.Conv2d(4, 4, 3, padding=1, bias=False)
        self.relu, self.last = nn.ReLU(inplace=True), nn.Linear(4 * 26 * 26, 3, bias=False)

    def forward(self, x):
        x = self.relu(self.first(x))
        out = self.second(x)
        out += x
        return self.last(self.relu(out).view(len(x), -1))


def test_lrp_conserves_the_logit_through_a_residual_block():
    torch.manual_seed(0)
    net, x = Residual(), images(3)
    found = scores(net, x, {"name": "lrp", "epsilon": 1e-8}, thin=False)
    torch.testing.assert_close(found.sum(1).float(), net(x).diagonal(), rtol=1e-3, atol=1e-4)


def test_captum_is_refused_where_it_would_be_wrong():
    with pytest.raises(fpray.JobError, match="engine: tuned"):
        fpray.trace(Residual(), images(2), {"name": "lrp", "engine": "reference"})


def test_lrp_names_the_layer_that_it_has_no_rule_for():
    net = nn.Sequential(nn.Flatten(), nn.LayerNorm(784), nn.Linear(784, 3))
    with pytest.raises(fpray.JobError, match=r"`layer_norm` in `1` \(LayerNorm\).*integrated-gradients"):
        fpray.trace(net, images(2), "lrp")


def test_integrated_gradients_add_up_to_the_change_in_the_logit():
    net, x = demo_net(), images(3)
    found = scores(net, x, {"name": "integrated-gradients", "samples": 500, "baseline": 0.5}, thin=False)
    change = (net(x) - net(torch.full_like(x, 0.5))).diagonal()
    torch.testing.assert_close(found.sum(1).float(), change, rtol=0, atol=0.05)
