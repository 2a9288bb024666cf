"""Keys that would do nothing: unknown ones that have no value, and known ones that have no effect."""

import re

import numpy as np
import pytest
import torch
from support import IMAGES, MODEL, demo_net, images, job
from torch import nn

import fpray
from fpray.inputs.image.source import open_images
from fpray.inputs.settings import Data
from fpray.job.file import load, parse_assignments
from fpray.job.validate import validate, validate_stored

SPACE = "unknown key. A colon and a space go before a value"
COMMA = "unknown key. Within braces a comma ends a value"
FILES = f"kind: features\ndata.source: {IMAGES}\nmodel.source: {MODEL}\nexplainer.name: lrp\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data: {limit:10}", f"data.limit:10: {SPACE}: `limit: ...`"),
        ("data: {limit=10}", f"data.limit=10: {SPACE}"),
        ("data: {limit 10}", f"data.limit 10: {SPACE}"),
        ("data: {limit: 1,000}", f"data.0: {COMMA}"),
        ("data: {limt: }", "data.limt: unknown key. Did you mean `limit`?"),
        ("data: {columns: {image:img}}", f"data.columns.image:img: {SPACE}"),
        ("data: {columns: {lable: }}", "data.columns.lable: unknown key. Did you mean `label`?"),
        ("explainer: {epsilon:0.5}", f"explainer.epsilon:0: {SPACE}: `epsilon: ...`"),
        ("explainer: {name: Occlusion, options: {stdevs:0.5}}", f"explainer.options.stdevs:0: {SPACE}"),
        ("explainer: {baseline: {income: 1,500}}", f"explainer.baseline.500: {COMMA}"),
        ("explainer: {name: union, of: [lrp, {name: lime, samples:9}]}", f"explainer.of.samples:9: {SPACE}"),
        ("properties: [{name: label-in-top-k, k:2}]", f"properties.k:2: {SPACE}"),
        ("cases: [{seed:1}]", f"seed:1: {SPACE}"),
        ("sweep: {explainer: [{name: lime, samples:9}]}", f"explainer.samples:9: {SPACE}"),
        ("sweep: {sed: [null]}", "sed: unknown key. Did you mean `seed`?"),
        ("audit: {twins:0}", f"audit.twins:0: {SPACE}"),
        ("swep:", "swep: unknown key. Did you mean `sweep`?"),
    ],
)
def test_an_unknown_key_without_a_value_is_refused(tmp_path, line, message):
    (tmp_path / "job.yaml").write_text(FILES + line)
    with pytest.raises(fpray.JobError, match=re.escape(message)):
        load(tmp_path / "job.yaml")


@pytest.mark.parametrize(
    "call",
    [
        lambda: load(job(), parse_assignments(["max_step="])),
        lambda: load(job(max_step=None)),
        lambda: load({"data": {"source": "mnist"}, "training": {"max_step": None}}, training=True),
        lambda: load(job(), {"audit.max_step": None}, stage="audit"),
        lambda: fpray.trace(demo_net(), images(1), "lrp", max_step=None),
        lambda: fpray.trace(demo_net(), images(1), {"name": "lrp", "max_step": None}),
    ],
)
def test_it_is_refused_on_every_way_in(call):
    with pytest.raises(fpray.JobError, match="max_step: unknown key"):
        call()


def test_null_on_a_known_key_brings_the_default_back():
    written = job(explainer={"name": "lime", "samples": 9}, max_steps=3, audit={"twins": 0})
    nulls = dict.fromkeys(["explainer.samples", "max_steps", "audit", "data.limit", "data.columns.label"])
    (point,) = load(written, nulls | {"explainer.name": "lrp"}).points
    assert (point.explainer.name, point.max_steps, point.data.limit) == ("lrp", 100, None)
    assert not point.data.columns and not hasattr(point, "audit")


OWN = "mine.py:build"
ON_HUB = {"source": "hf:some/model", "revision": "v1"}
IN_FOLDER = {"source": "folder", "revision": "v1"}


def point(kind, **keys):
    return {"kind": kind, "data": {"source": "data"}, "model": {"source": "folder"}} | keys


@pytest.mark.parametrize(
    ("key", "written", "with_effect"),
    [
        ("explainer.beam", point("rules", explainer={"source": OWN, "beam": 3}), {"explainer": {"beam": 3}}),
        ("explainer.bins", point("rules", explainer={"source": OWN, "bins": 3}), {"explainer": {"bins": 3}}),
        ("verdict.donors", point("rules", verdict={"sample": 0, "donors": 3}), {"verdict": {"donors": 3}}),
        ("verdict.donors", job(verdict={"sample": 0, "donors": 3}), {"verdict": {"donors": 3}}),
        ("data", point("prototypes", explainer={"start": "prototypes"}), {"explainer": {}}),
        ("seed", point("sae", explainer={}, controls=[], seed=1), {"controls": ["noise"]}),
        ("seed", point("rationales", seed=1), {"kind": "rules"}),
        ("model.revision", point("rationales", model=IN_FOLDER), {"model": ON_HUB}),
        ("explainer.revision", point("sae", explainer=IN_FOLDER), {"explainer": ON_HUB}),
        (
            "explainer.similarity.revision",
            point("rationales", explainer={"similarity": IN_FOLDER}),
            {"explainer": {"similarity": ON_HUB}},
        ),
        (
            "explainer.hookpoint",
            point("sae", explainer={"source": OWN, "hookpoint": "h.1", "module": "h.2"}),
            {"explainer": {"source": "folder", "hookpoint": "h.1", "module": "h.2"}},
        ),
    ],
)
def test_a_setting_is_refused_only_where_it_has_no_effect(key, written, with_effect):
    with pytest.raises(fpray.JobError, match=f"^{key}: it has no effect"):
        validate(written, training=False)
    validate(written | with_effect, training=False)
    validate_stored(written)  # A run that has it can still be verified.


def test_a_prototype_model_without_logits_has_no_properties():
    net = nn.Module()
    net.encode, net.decode, net.prototypes = nn.Flatten(), nn.Unflatten(1, (1, 1, 1)), torch.zeros(2, 1)
    confident = [{"name": "confidence", "at_least": 0.5}]
    with pytest.raises(fpray.JobError, match="properties: they have no effect"):
        fpray.trace(net, torch.zeros(1, 1, 1, 1), kind="prototypes", properties=confident)


def test_training_has_no_timeout():
    with pytest.raises(fpray.JobError, match=r"resources\.timeout: it has no effect on training"):
        validate(point("features", model={"source": "small-cnn"}, resources={"timeout": 5}), training=True)


@pytest.mark.parametrize("kind", ["rules", "sae"])
def test_a_control_is_listed_once(kind):
    control = {"rules": "reseed", "sae": "noise"}[kind]
    with pytest.raises(fpray.JobError, match="controls: list each once"):
        validate(point(kind, explainer={}, controls=[control, control]), training=False)


@pytest.mark.parametrize(
    ("key", "value"), [("resources", {"cpus": 2}), ("max_errors", 0), ("data.split", "train"), ("data.source", "mnist")]
)
def test_trace_refuses_the_keys_of_files_and_workers(key, value):
    with pytest.raises(fpray.JobError, match=f"{key}: it has no effect in `trace`"):
        fpray.trace(demo_net(), images(1), "lrp", set={key: value})


def test_a_split_that_an_npz_lacks_is_refused(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrays")
    np.savez(folder / "plain.npz", x=np.zeros((2, 4, 4)))
    np.savez(folder / "keras.npz", x_train=np.zeros((3, 4, 4)), x_test=np.zeros((2, 4, 4)))
    assert len(open_images(Data(source="keras.npz", split="train"), folder)) == 3
    with pytest.raises(fpray.JobError, match=r"data\.split: `x` in .* is not named for `train`"):
        open_images(Data(source="plain.npz", split="train"), folder)


def test_a_sheet_is_refused_in_trace():
    with pytest.raises(fpray.JobError, match=r"data\.sheet: it has no effect"):
        fpray.trace(demo_net(), images(1), "lrp", set={"data.sheet": "a"})
