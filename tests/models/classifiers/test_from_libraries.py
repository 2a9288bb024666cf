"""Models that the user loaded from timm, torchvision or transformers get the preprocessing that they need."""

import json

import pytest
import timm
import torch
import transformers
from support import ROOT, first_system, job, set_up
from tiny_nets import bert, noise
from torchvision import models
from torchvision.transforms import functional

import fpray

PHOTOS = ROOT / "jobs" / "examples" / "photos"
UNNORMALIZED = {"mean": 0, "std": 1}
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)
PUBLISHED = {"input_size": (3, 32, 32), "mean": MEAN, "std": STD, "crop_pct": 0.8}


def timm_net(**changes):
    return timm.create_model("test_resnet", pretrained_cfg_overlay=PUBLISHED, **changes)


def received(model, x, **settings):
    return first_system(model, x, "random", range(len(x)), **settings).cut.x


def pictures(x):
    """In 8 bits, as a publisher's preprocessing takes them."""
    return [functional.to_pil_image((image * 255).round().byte()) for image in x]


@pytest.mark.parametrize("changes", [{}, {"num_classes": 3}], ids=str)
def test_images_of_a_timm_models_size_are_only_normalized(changes):
    x = noise(2, 32)
    torch.testing.assert_close(received(timm_net(**changes), x), functional.normalize(x, MEAN, STD))


@pytest.mark.parametrize(
    ("changes", "side", "settings"), [({}, 50, {}), ({}, 32, {"fit": "own"}), ({"num_classes": 3}, 50, {"fit": "own"})]
)
def test_other_images_get_all_of_timms_preprocessing(changes, side, settings):
    net, x = timm_net(**changes), noise(2, side)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    expected = torch.stack([transform(picture) for picture in pictures(x)])
    torch.testing.assert_close(received(net, x, **settings), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("changes", "channels"), [({"num_classes": 3}, 3), ({"in_chans": 1}, 1)], ids=str)
def test_a_timm_model_for_other_data_needs_to_be_told(changes, channels):
    net, x = timm_net(**changes), noise(2, 16)[:, :channels]
    with pytest.raises(fpray.JobError, match=r"model\.normalize: .*\{mean: 0, std: 1\}"):
        received(net, x)
    torch.testing.assert_close(received(net, x, normalize=UNNORMALIZED), x)


@pytest.mark.parametrize("keys", [{}, {"input_shape": [3, 40, 40]}], ids=str)
def test_a_functions_timm_model_is_planned_alike_from_the_recorded_settings(tmp_path, keys):
    code = f"import timm\ndef build():\n    return timm.create_model('test_resnet', pretrained_cfg_overlay={PUBLISHED})"
    (tmp_path / "nets.py").write_text(code)
    source = {"source": f"{tmp_path}/nets.py:build"}
    plan, _ = set_up(job(2, PHOTOS, model=source | keys))
    recorded = plan.settings.model
    assert recorded.normalize.mean == MEAN and recorded.input_shape == tuple(keys.get("input_shape", (3, 32, 32)))

    stored = json.loads(json.dumps(vars(recorded), default=vars))
    again, _ = set_up(job(2, PHOTOS, model={key: value for key, value in stored.items() if value is not None}))
    assert (again.settings, again.digests) == (plan.settings, plan.digests)
    assert [row.columns["label"] for row in again.source.read([0, 1])] == [967, 281]


def test_torchvisions_imagenet_model_alone_needs_to_be_told():
    net, x = models.shufflenet_v2_x0_5(), noise(1, 32)
    with pytest.raises(fpray.JobError, match=r"the pair `\(model, weights\)`"):
        received(net, x)
    torch.testing.assert_close(received(net, x, normalize=UNNORMALIZED), x)


def test_a_classifier_of_transformers_comes_with_its_preprocessing():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    net, x = transformers.ResNetForImageClassification(config), noise(2, 50)
    processor = transformers.ViTImageProcessor(size={"height": 24, "width": 24}, image_mean=MEAN, image_std=STD)
    expected = processor(pictures(x), return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(received((net, processor), x), expected, atol=1e-4, rtol=0)

    for alone, inputs in [(net, x), (bert()[0], ["a film"])]:
        with pytest.raises(fpray.JobError, match=r"`\(model, tokenizer\)`, or `\(model, image_processor\)`"):
            fpray.trace(alone, inputs, "random")
