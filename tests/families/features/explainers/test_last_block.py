"""Grad-CAM's default layer, against the one that each architecture is known for."""

import pytest
import timm
import torch
import transformers
from captum import attr
from support import assert_close, records, scores
from tiny_nets import RELUS, Cnn, cnn_for_captum, noise
from torch import nn
from torchvision import models

import fpray
from fpray.families.features.explainers.hookable import hookable
from fpray.families.features.explainers.last_block import last_block
from fpray.families.features.explainers.layers import modules_by_name
from fpray.models.classifiers.published import Logits


def vgg():

    features = models.vgg.make_layers([4, "M", 4, "M", 4, "M", 4, "M", 4, "M"])
    return nn.Sequential(features, nn.AdaptiveAvgPool2d(7), nn.Dropout(), nn.Flatten(), nn.Linear(4 * 49, 3))


def bottlenecks():
    return models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], num_classes=3, width_per_group=4)


def transformers_resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 2])
    return Logits(transformers.ResNetForImageClassification(config))


@pytest.mark.parametrize(
    ("build", "side", "expected"),
    [
        (bottlenecks, 64, "layer4"),
        (bottlenecks, 32, "layer3"),  # The shortcut goes round the only maps of `layer4`.
        (lambda: models.mobilenet_v3_small(width_mult=0.25), 64, "features"),
        (lambda: models.DenseNet(4, (1, 1), 8), 32, "relu:7"),
        (vgg, 64, "0"),
        (vgg, 32, "0.13"),
        (lambda: timm.create_model("test_resnet"), 64, "layer4"),
        (lambda: timm.create_model("mobilenetv3_small_050"), 64, "blocks"),
        (lambda: timm.create_model("test_efficientnet"), 64, "bn2"),
        (lambda: timm.create_model("test_convnext"), 64, "stages"),
        (transformers_resnet, 32, "resnet.encoder.stages.1"),
        (lambda: timm.create_model("test_vit", img_size=32), 32, None),
        (lambda: timm.create_model("test_vit", img_size=32, embed_layer=hybrid_stem), 32, None),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * 64, 3)), 8, None),
    ],
)
def test_the_last_block_of_known_architectures(build, side, expected):
    x = noise(1, side)
    net = hookable(build().eval().requires_grad_(False), x)
    assert last_block(net, modules_by_name(net), x) == expected


def hybrid_stem(**arguments):
    stem = timm.layers.PatchEmbed(**arguments)
    stem.proj = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.ReLU(), stem.proj)
    return stem


def grad_cam(net, layer, x):
    coarse = attr.LayerGradCam(net, layer).attribute(x, torch.arange(len(x)))
    return attr.LayerAttribution.interpolate(coarse, x.shape[2:], "bilinear").detach().flatten(1)


def test_on_a_resnet_it_is_grad_cam_at_the_last_layer_and_the_run_says_so():
    torch.manual_seed(0)
    net, x = bottlenecks().eval(), noise(2, 64)
    assert_close(scores(net, x, "LayerGradCam", thin=False), grad_cam(net, net.layer4, x), 1e-3)

    query = "SELECT experiment, settings->>'$.explainer.layer' AS layer FROM experiments"
    by_default, named = (
        records(fpray.trace(net, x, explainer, controls=[], max_steps=1, set={"verdict.sample": 0}), query)
        for explainer in ("LayerGradCam", {"name": "LayerGradCam", "layer": "layer4"})
    )
    assert by_default == named and named[0]["layer"] == "layer4"


@pytest.mark.parametrize("pool", [nn.MaxPool2d(2), lambda x: torch.max_pool2d(x, 2)], ids=["module", "function"])
def test_it_is_the_same_however_a_plain_cnn_is_written(pool):
    modules = cnn_for_captum()
    found = scores(Cnn(torch.relu, pool), noise(), "LayerGradCam", thin=False)
    assert_close(found, grad_cam(modules, modules[7], noise()))


@pytest.mark.parametrize("way", RELUS)
def test_a_call_can_be_named(way):
    modules = cnn_for_captum()
    found = scores(Cnn(RELUS[way]()), noise(), {"name": "LayerGradCam", "layer": "relu:2"}, thin=False)
    assert_close(found, grad_cam(modules, modules[5], noise()))


def test_what_is_no_map_is_refused():
    pooled = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Conv2d(4, 3, 1), nn.Flatten())
    with pytest.raises(fpray.JobError, match="`2` gives a map of 1 x 1"):
        fpray.trace(pooled, noise(), {"name": "LayerGradCam", "layer": "2"})
    with pytest.raises(fpray.JobError, match="no module `relu:4`"):
        fpray.trace(Cnn(torch.relu), noise(), {"name": "LayerGradCam", "layer": "relu:4"})
    with pytest.raises(fpray.JobError, match=r"Name an `explainer\.layer`"):
        fpray.trace(nn.Sequential(nn.Flatten(), nn.Linear(3 * 144, 3)), noise(), "LayerGradCam")
