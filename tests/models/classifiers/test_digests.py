"""An id follows a model's preprocessing, and not the folder that the model lies in."""

import shutil
from functools import partial
from types import SimpleNamespace

import pytest
import timm
import torch
import transformers
from tiny_nets import WORDS, bert, noise
from torch import nn
from torchvision.models import ResNet50_Weights
from torchvision.transforms import InterpolationMode

from fpray.models.classifiers import digests, hub
from fpray.models.classifiers.opening import open_objects
from fpray.models.classifiers.settings import AnyClassifier

SMALL = {"height": 16, "width": 16}


def digest(model, inputs):
    return open_objects(AnyClassifier(source="-"), model, inputs, None).model.digest


def assert_one_digest_each(build, variants, inputs):
    found = [digest(build(**variant), inputs) for variant in variants]
    assert len(set(found)) == len(variants)
    assert digest(build(**variants[0]), inputs) == found[0]


def resnet_and_processor(**preprocessing):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    processor = transformers.ViTImageProcessor(size=SMALL, **preprocessing)
    return transformers.ResNetForImageClassification(config), processor


def test_torchvisions_transforms():
    def pair(**changes):
        net = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        transforms = partial(ResNet50_Weights.IMAGENET1K_V1.transforms, **changes)
        return net, SimpleNamespace(transforms=transforms, meta={"categories": None})

    resized = [{"resize_size": side} for side in range(250, 260)]
    assert_one_digest_each(pair, [*resized, {"interpolation": InterpolationMode.BICUBIC}], noise(1))


def test_torchvisions_usual_transform_adds_nothing_to_an_id():
    assert digests.of_transform(ResNet50_Weights.IMAGENET1K_V1.transforms()) == ""


def test_timms_configuration():
    def net(**changes):
        torch.manual_seed(0)
        return timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 32, 32)} | changes)

    assert_one_digest_each(net, [{}, {"crop_pct": 0.9}, {"interpolation": "bicubic"}], noise(1))


def test_an_image_processor():
    assert_one_digest_each(resnet_and_processor, [{"resample": way} for way in (0, 2, 3)], noise(1))


def test_a_tokenizer():
    swapped = [*WORDS[:6], WORDS[8], WORDS[7], WORDS[6], *WORDS[9:]]
    assert_one_digest_each(bert, [{}, {"strip_accents": False}, {"words": swapped}], ["a film"])


def test_how_a_tokenizer_was_last_called_changes_nothing():
    net, tokenizer = bert()
    before = digest((net, tokenizer), ["a film"])
    tokenizer(["a", "a film"], padding=True, truncation=True, max_length=3)
    assert digest((net, tokenizer), ["a film"]) == before


@pytest.mark.parametrize("build", [bert, resnet_and_processor])
def test_a_classifier_of_transformers_can_move(tmp_path, build):
    for part in build():
        part.save_pretrained(tmp_path / "here")
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    here, there = (hub.load(AnyClassifier(source=name), tmp_path).model.digest for name in ("here", "there"))
    assert here == there
