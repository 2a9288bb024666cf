"""Published image models at 224 px on real photographs, against their publishers' own preprocessing."""

import shutil

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from support import ROOT, set_up

import fpray
from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import Query
from fpray.families.features.explainers.lrp import LrpExplainer

PHOTOS = ROOT / "jobs" / "examples" / "photos"
CAT = PHOTOS / "tabby" / "chelsea.jpg"
COFFEE = PHOTOS / "espresso" / "coffee.jpg"
RESNET = "timm:resnet18.a1_in1k"
VIT = "hf:google/vit-base-patch16-224"


def started(model, explainer, data=PHOTOS, **changes):
    raw = {"kind": "features", "data": {"source": str(data)}, "model": {"source": model}, "explainer": explainer}
    plan, tracer = set_up(raw | {"controls": []} | changes)
    return tracer, plan.source.read(range(plan.n_inputs))


def steps_of(rows):
    return [row for row in rows if row.table == "steps"]


def test_a_timm_resnet_gets_timms_preprocessing_and_its_folders_their_classes():
    tracer, rows = started(RESNET, {"name": "lrp", "rule": "gamma", "features": "patches"}, max_steps=1)
    net = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    expected = net(torch.stack([transform(Image.open(path)) for path in (COFFEE, CAT)]))
    first = [step for step in steps_of(tracer(rows)) if step.step == 0]
    np.testing.assert_allclose([step.logits for step in first], expected.detach(), atol=2e-3)
    assert [row.columns["label"] for row in rows] == [967, 281] and first[0].prediction == 967


@pytest.mark.slow
def test_a_vit_gets_its_processor_and_lrp_is_refused_on_it(tmp_path):
    shutil.copytree(CAT.parent, tmp_path / "n02123045")
    tracer, (row,) = started(VIT, {"name": "Saliency", "features": "patches"}, tmp_path, max_steps=1)
    (expected, *_) = transformers.pipeline("image-classification", VIT[3:])(Image.open(CAT))
    first, second = steps_of(tracer([row]))
    assert tracer.model.classes[first.prediction] == expected["label"] and row.columns["label"] == 281
    assert first.confidence == pytest.approx(expected["score"], abs=1e-3) and 0 < second.size < 196
    (system,) = tracer.batches([row]).systems
    with pytest.raises(fpray.JobError, match=r"`layer_norm` in `vit\..*integrated-gradients"):
        LrpExplainer(tracer.model, blocks.Lrp(name="lrp"), None).check(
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
    tracer, rows = started(f"{tmp_path}/nets.py:build", {"name": "random"})
    (system,) = tracer.batches(rows).systems
    expected = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms()(Image.open(CAT))
    torch.testing.assert_close(system.cut.x[1], expected, atol=1e-4, rtol=0)
    assert [subject.label for subject in system.subjects] == [967, 281]
