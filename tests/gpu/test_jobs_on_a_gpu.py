"""Every family, control, training and the audit, through Ray's workers, on the GPU and on the CPU."""

import json

import pytest
import torch
from comparing import assert_same_results
from safetensors.torch import load_file
from support import DEMO, ROOT, job

import fpray

pytestmark = pytest.mark.usefixtures("gpu_cluster")
JOBS = ROOT / "tests" / "released" / "0.2.0" / "jobs"
FEW = {"verdict.sample": 3}
EXPLAINERS = [
    {"name": "integrated-gradients", "samples": 64},
    {"name": "lrp", "rule": "gamma"},
    {"name": "lrp", "engine": "reference"},
    {"name": "lime", "samples": 20, "engine": "reference"},
    {"name": "shap", "algorithm": "kernel", "samples": 40, "patch_size": 14},
    {"name": "random"},
    {"name": "captum", "method": "DeepLift"},
    {"name": "captum", "method": "LayerGradCam"},
    {"name": "intersection", "of": [{"name": "lrp"}, {"name": "integrated-gradients", "samples": 64}]},
]
RUNS = {
    "images": (JOBS / "images.yaml", {"data.limit": 3, "max_errors": 0.5, "verdict.curves": True}),
    "explainers": (job(2), {"model.dtype": "float64", "sweep.explainer": EXPLAINERS, "verdict.sample": 0}),
    "float32": (job(4), {"verdict.truth": {"boxes": [4, 4, 20, 20], "format": "xyxy"}}),
    "table": (JOBS / "table.yaml", FEW),
    "text": (JOBS / "text.yaml", FEW),
    "rules": (JOBS / "rules.yaml", FEW | {"data.limit": 3}),
    "prototypes": (JOBS / "prototypes.yaml", {}),
    "sae": (JOBS / "sae.yaml", {"max_steps": 30, "sweep.explainer.position": [-1, 1, "all"], "max_errors": 0.5}),
    "rationales": (JOBS / "rationales.yaml", {}),
}


def on_both(command, job, settings, folder):
    return [command(job, folder / str(gpus), set=settings | {"resources.gpus": gpus}) for gpus in (1, 0)]


def assert_same_runs(on_gpu, on_cpu, device_name):
    for run, device in ((on_gpu, device_name), (on_cpu, "cpu")):
        assert {ran_on["device"] for entry in run.manifest.experiments.values() for ran_on in entry.ran_on} == {device}
    assert on_gpu.manifest.experiments.keys() == on_cpu.manifest.experiments.keys()
    assert_same_results(on_gpu, on_cpu, on_cpu.manifest.schemas)


@pytest.mark.parametrize("name", RUNS)
def test_a_run(name, device_name, tmp_path):
    on_gpu, on_cpu = on_both(fpray.run, *RUNS[name], tmp_path)
    assert_same_runs(on_gpu, on_cpu, device_name)
    assert on_gpu.sql("SELECT max(n_steps) FROM traces").fetchall()[0][0] > 0


def test_an_audit(device_name, tmp_path):
    assert_same_runs(*on_both(fpray.audit, JOBS / "audit.yaml", {"data.limit": 30}, tmp_path), device_name)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("classifier", {"training.epochs": 2}),
        ("prototypes", {"training.epochs": 2, "training.self_consistency": 1}),
        ("prototypes", {"training.epochs": 1, "model.source": "protovae"}),
        ("sae", {"training.epochs": 30, "data.source": str(DEMO / "questions.csv"), "model.dtype": "float32"}),
    ],
    ids=["classifier", "protodnn", "protovae", "sae"],
)
def test_a_training(name, settings, device_name, tmp_path):
    """A GPU has a random stream of its own, so the weights need not be the same."""
    on_both(fpray.train, JOBS / f"train-{name}.yaml", settings, tmp_path)
    cards = [json.loads((tmp_path / gpus / "model.json").read_text()) for gpus in "10"]
    assert [card["device"] for card in cards] == [device_name, "cpu"]
    figure = "explained_variance" if name == "sae" else "accuracy"
    assert cards[0]["measured"][figure] == pytest.approx(cards[1]["measured"][figure], abs=0.25)
    on_gpu, on_cpu = (load_file(next((tmp_path / gpus).rglob("*.safetensors"))) for gpus in "10")
    assert {key: weight.shape for key, weight in on_gpu.items()} == {
        key: weight.shape for key, weight in on_cpu.items()
    }
    assert all(torch.isfinite(weight).all() for weight in on_gpu.values())
