"""Explainers on a trained ResNet and on the demo's network, against zennit and captum, and the pre-flight."""

import copy
from functools import cache

import pytest
import timm
import torch
import torchvision
from captum import attr
from PIL import Image
from support import ROOT, assert_close, demo_net, images, scores
from torch import nn
from zennit.attribution import Gradient
from zennit.composites import LayerMapComposite, layer_map_base
from zennit.rules import Epsilon, Gamma, ZPlus
from zennit.torchvision import ResNetCanonizer

import fpray

CAT = ROOT / "jobs" / "examples" / "photos" / "tabby" / "chelsea.jpg"
UNNORMALIZED = {"mean": 0, "std": 1}


@cache
def resnet():
    """torchvision's, with timm's trained weights: the two have the same layers."""
    net = torchvision.models.resnet18().eval()
    net.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    return net


def photo(side=64):
    return torchvision.transforms.functional.to_tensor(Image.open(CAT).resize((side, side)))[None]


@pytest.mark.parametrize("rule", ["epsilon", "z+", "gamma"])
def test_lrp_on_a_trained_resnet_is_zennits(rule):
    net, x = copy.deepcopy(resnet()).double(), photo(32).double()
    if rule == "gamma":  # zennit's gamma also scales the biases, so the two can agree only without any.
        for layer in net.modules():
            for name in ("bias", "running_mean"):
                if (shift := getattr(layer, name, None)) is not None:
                    shift.data.zero_()
    net.fc.bias.data.add_(20 * (rule == "z+"))
    weighted = {"z+": ZPlus(1e-20, zero_params="bias"), "gamma": Gamma(0.25, 1e-20), "epsilon": Epsilon(1e-20)}[rule]
    composite = LayerMapComposite(
        [*layer_map_base(1e-20), (nn.Conv2d, weighted), (nn.Linear, weighted)], [ResNetCanonizer()]
    )
    explainer = {"name": "lrp", "rule": rule} | ({} if rule == "epsilon" else {"epsilon": 1e-20})
    found = scores(net, x.float(), explainer, thin=False, dtype="float64", normalize=UNNORMALIZED)
    with Gradient(net, composite) as method:
        _, relevance = method(x, lambda logits: logits * torch.eye(1000, dtype=x.dtype)[:1])
    assert_close(found, relevance.detach().sum(1).flatten(1), 1e-3)


def test_z_plus_refuses_batch_norm_that_follows_no_layer():
    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(2 * 26 * 26, 3))
    with pytest.raises(fpray.JobError, match=r"`batch_norm` in `2` \(BatchNorm2d\)"):
        fpray.trace(net, images(1), {"name": "lrp", "rule": "z+"})


def test_deeplift_adds_up_on_a_resnet_that_reuses_its_relus():
    x = photo()
    change = (resnet()(x) - resnet()(0 * x))[0, 0].item()
    found = scores(resnet(), x, {"name": "DeepLift"}, thin=False, normalize=UNNORMALIZED)
    assert found.sum().item() == pytest.approx(change, abs=1e-2)


class Squaring(nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(1).square())


def test_scores_that_do_not_add_up_or_are_not_finite_are_refused_before_the_run():
    torch.manual_seed(0)
    with pytest.raises(fpray.JobError, match="DeepLift gives scores that add up to"):
        fpray.trace(Squaring(784, 3), images(2), "DeepLift")
    root = nn.Sequential(type("Root", (nn.Module,), {"forward": lambda _, x: x.sqrt()})(), demo_net())
    with pytest.raises(fpray.JobError, match="not finite"):
        fpray.trace(root, images(2), "integrated-gradients")


def test_captums_classes_give_what_captum_gives():
    net, x, patches = demo_net(), images(1), {"features": "patches", "patch_size": 7}
    grid = torch.arange(16).view(4, 4).repeat_interleave(7, 0).repeat_interleave(7, 1)
    cam = attr.LayerGradCam(net, net.features[5]).attribute(x, 0)
    torch.manual_seed(7)
    shapley = attr.KernelShap(net).attribute(
        x, 0, 0, feature_mask=grid[None, None], n_samples=232, return_input_shape=False
    )
    drops = net(x)[0, 0] - net(x * (grid != torch.arange(16).view(16, 1, 1, 1)))[:, 0]
    for explainer, expected in [
        ({"name": "Saliency"}, attr.Saliency(net).attribute(x, 0)),
        ({"name": "Saliency", "options": {"abs": False}}, attr.Saliency(net).attribute(x, 0, abs=False)),
        ({"name": "LayerGradCam"}, attr.LayerAttribution.interpolate(cam, (28, 28), "bilinear")),
        ({"name": "Occlusion"} | patches, drops[None]),
        ({"name": "KernelShap"} | patches, shapley),
    ]:
        assert_close(scores(net, x, explainer, thin=False), expected.detach().flatten(1).double(), 1e-3)


def test_the_users_own_explainer(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\ndef explain(model, x, target, baseline):\n"
        "    return (x - baseline) * torch.autograd.grad(model(x.requires_grad_())[0, target], x)[0]\n"
        "def wrong(model, x, target):\n    return torch.ones(5)"
    )
    own, lrp = (
        fpray.trace(demo_net(), images(3), name).steps["mask"] for name in (f"{tmp_path}/mine.py:explain", "lrp")
    )
    assert own.equals(lrp)
    with pytest.raises(fpray.JobError, match=r"shape \[5\].*784 features"):
        fpray.trace(demo_net(), images(1), f"{tmp_path}/mine.py:wrong")


@pytest.mark.parametrize(
    ("explainer", "message"),
    [
        ({"name": "Salience"}, "Did you mean `Saliency`"),
        ({"name": "Saliency", "options": {"ab": True}}, "Did you mean `abs`"),
        ({"name": "LayerGradCam", "layer": "feature.3"}, "Did you mean `features.3`"),
        ({"name": "NeuronGradient"}, "failed on this model"),
        ({"name": "lrp", "features": "words"}, "for images, choose from"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_explainer_that_cannot_work_is_refused(explainer, message):
    with pytest.raises(fpray.JobError, match=message):
        fpray.trace(demo_net(), images(1), explainer)
