"""Published image models at 224 px on real photographs, captum's classes, and the pre-flight."""

import copy
import shutil
from functools import cache

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from captum import attr
from PIL import Image
from support import ROOT, assert_close, demo_net, images, scores
from torch import nn
from zennit.attribution import Gradient
from zennit.composites import LayerMapComposite, layer_map_base
from zennit.rules import Epsilon, Gamma, ZPlus
from zennit.torchvision import ResNetCanonizer

import fpray
from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import Query
from fpray.families.features.explainers.lrp import Lrp
from fpray.job.experiment import plan
from fpray.job.file import load

PHOTOS = ROOT / "jobs" / "examples" / "photos"
CAT, COFFEE = PHOTOS / "tabby" / "chelsea.jpg", PHOTOS / "espresso" / "coffee.jpg"
RESNET, VIT = "timm:resnet18.a1_in1k", "hf:google/vit-base-patch16-224"


def started(model, explainer, data=PHOTOS, **changes):
    raw = {"kind": "features", "data": {"source": str(data)}, "model": {"source": model}, "explainer": explainer}
    (experiment,) = plan(load(raw | {"controls": []} | changes))
    return experiment.plan.start(experiment.plan.load("cpu")), experiment.plan.source.read(
        range(experiment.plan.n_inputs)
    )


@cache
def resnet():
    """torchvision's, with timm's trained weights: the two have the same layers."""
    net = torchvision.models.resnet18().eval()
    net.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    return net


def photo(side=64):
    return torchvision.transforms.functional.to_tensor(Image.open(CAT).resize((side, side)))[None]


def test_a_timm_resnet_gets_timms_preprocessing_and_its_folders_their_classes():
    experiment, rows = started(RESNET, {"name": "lrp", "rule": "gamma", "features": "patches"}, max_steps=1)
    net = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    expected = net(torch.stack([transform(Image.open(path)) for path in (COFFEE, CAT)]))
    first = [step for step in experiment(rows)["steps"] if step["step"] == 0]
    np.testing.assert_allclose([step["logits"] for step in first], expected.detach(), atol=2e-3)
    assert [row.columns["label"] for row in rows] == [967, 281] and first[0]["prediction"] == 967


def test_a_vit_gets_its_processor_and_lrp_is_refused_on_it(tmp_path):
    shutil.copytree(CAT.parent, tmp_path / "n02123045")
    experiment, (row,) = started(VIT, {"name": "Saliency", "features": "patches"}, tmp_path, max_steps=1)
    (expected, *_) = transformers.pipeline("image-classification", VIT[3:])(Image.open(CAT))
    first, second = experiment([row])["steps"]
    assert experiment.model.classes[first["prediction"]] == expected["label"] and row.columns["label"] == 281
    assert first["confidence"] == pytest.approx(expected["score"], abs=1e-3) and 0 < second["size"] < 196
    ((_, system),) = experiment.systems([row], {"traces": []})
    with pytest.raises(fpray.JobError, match=r"`layer_norm` in `vit\..*integrated-gradients"):
        Lrp(experiment.model, blocks.Lrp(name="lrp"), None).check(
            Query(system.cut, system.cut.live(), system.target, [0])
        )


def test_labels_that_the_model_lacks_are_refused(tmp_path):
    shutil.copytree(CAT.parent, tmp_path / "my cat")
    with pytest.raises(fpray.JobError, match="no class named `my cat`"):
        started(RESNET, {"name": "random"}, tmp_path)


def test_a_bare_network_on_images_needs_its_input_shape(tmp_path):
    (tmp_path / "nets.py").write_text("import torch\ndef build():\n    return torch.nn.Flatten()")
    with pytest.raises(fpray.JobError, match=r"model\.input_shape: .* needs"):
        started(f"{tmp_path}/nets.py:build", {"name": "random"})


def test_a_torchvision_model_brings_its_weights_transform(tmp_path):
    code = "from torchvision.models import *\ndef build():\n    return resnet18(), ResNet18_Weights.IMAGENET1K_V1"
    (tmp_path / "nets.py").write_text(code)
    experiment, rows = started(f"{tmp_path}/nets.py:build", {"name": "random"})
    ((_, system),) = experiment.systems(rows, {"traces": []})
    expected = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms()(Image.open(CAT))
    torch.testing.assert_close(system.cut.x[1], expected, atol=1e-4, rtol=0)
    assert system.labels == (967, 281)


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
    found = scores(net, x.float(), {"name": "lrp", "rule": rule, "epsilon": 1e-20}, thin=False, dtype="float64")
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
    assert scores(resnet(), x, {"name": "DeepLift"}, thin=False).sum().item() == pytest.approx(change, abs=1e-2)


class Functional(nn.Linear):
    def forward(self, x):
        return super().forward((x.flatten(1) - 0.02).relu())


def test_scores_that_do_not_add_up_or_are_not_finite_are_refused_before_the_run():
    torch.manual_seed(0)
    with pytest.raises(fpray.JobError, match="DeepLift gives scores that add up to"):
        fpray.trace(Functional(784, 3), images(2), "DeepLift")
    root = nn.Sequential(type("Root", (nn.Module,), {"forward": lambda _, x: x.sqrt()})(), demo_net())
    with pytest.raises(fpray.JobError, match="not finite"):
        fpray.trace(root, images(2), "integrated-gradients")


def test_captums_classes_give_what_captum_gives():
    net, x, patches = demo_net(), images(1), {"features": "patches", "patch_size": 7}
    grid = torch.arange(16).view(4, 4).repeat_interleave(7, 0).repeat_interleave(7, 1)
    cam = attr.LayerGradCam(net, net.features[3]).attribute(x, 0)
    torch.manual_seed(7)
    shapley = attr.KernelShap(net).attribute(
        x, 0, 0, feature_mask=grid[None, None], n_samples=232, return_input_shape=False
    )
    drops = net(x)[0, 0] - net(x * (grid != torch.arange(16).view(16, 1, 1, 1)))[:, 0]
    for explainer, expected in [
        ({"name": "Saliency"}, attr.Saliency(net).attribute(x, 0)),
        ({"name": "Saliency", "options": {"abs": False}}, attr.Saliency(net).attribute(x, 0, abs=False)),
        ({"name": "DeepLift"}, attr.DeepLift(net).attribute(x, target=0)),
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


class Ensemble(nn.Sequential):
    def forward(self, x):
        return (self[0](x).softmax(1) + self[0](x.flip(3)).softmax(1)) / 2


@pytest.mark.parametrize("end", [nn.Softmax(1), nn.LogSoftmax(1)], ids=str)
def test_a_model_that_ends_in_a_softmax_gives_the_traces_of_its_logits(end):
    plain, ended = (fpray.trace(net, images(3), "lrp").steps for net in (demo_net(), nn.Sequential(demo_net(), end)))
    assert ended["mask"].equals(plain["mask"])
    np.testing.assert_allclose(ended["confidence"], plain["confidence"], atol=1e-5)


def test_an_ensembles_probabilities_stay_its_confidence():
    net, x = Ensemble(demo_net()), images(1)
    assert fpray.trace(net, x, "random").steps["confidence"][0].as_py() == pytest.approx(net(x).max().item(), abs=1e-5)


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
