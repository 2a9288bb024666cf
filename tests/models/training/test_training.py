"""Training against the accuracy that the saved weights really have."""

import gzip
import json

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file
from support import IMAGES, MODEL, demo_net, job, pixels, records

import fpray
from fpray.models.classifiers.architectures import imagenet_vgg16, small_cnn


def accuracy(net, x, y):
    return (net(torch.tensor(x / 255).float()[:, None]).argmax(1).numpy() == y).mean()


@pytest.mark.slow
def test_a_trained_folder_has_its_true_accuracy_and_runs(ray_cluster, tmp_path):
    x, y = pixels(1000)
    np.savez(tmp_path / "data.npz", x_train=x[:800], y_train=y[:800], x_test=x[800:], y_test=y[800:])
    training = {
        "data": {"source": tmp_path / "data.npz"},
        "model": {"source": "small-cnn"},
        "training": {"batch_size": 32},
    }
    (card,) = fpray.train(training, tmp_path / "model").values()

    net = small_cnn((1, 28, 28), 10)
    net.load_state_dict(load_file(tmp_path / "model" / "model.safetensors"))
    assert card["measured"] == {
        "accuracy": accuracy(net, x[800:], y[800:]),
        "n_train": 800,
        "n_test": 200,
        "n_skipped": 0,
    }
    assert card["measured"]["accuracy"] > 0.65
    run = fpray.run(job(200, tmp_path / "data.npz", model={"source": tmp_path / "model"}), tmp_path / "run")
    assert records(run, "SELECT rate(prediction = label) AS a FROM traces") == [{"a": card["measured"]["accuracy"]}]

    written = (tmp_path / "model" / "model.safetensors").stat().st_mtime_ns
    fpray.train(training, tmp_path / "model")
    with pytest.raises(fpray.JobError, match=r"training\.epochs was 5 and is 1"):
        fpray.train(training, tmp_path / "model", set={"training.epochs": 1})
    assert (tmp_path / "model" / "model.safetensors").stat().st_mtime_ns == written


def test_a_sweep_trains_a_folder_for_each_point_and_holds_out_a_tenth(ray_cluster, tmp_path):
    training = {"data": {"source": IMAGES, "limit": 200}, "model": {"source": "small-cnn"}, "sweep": {"seed": [0, 1]}}
    cards = fpray.train(training, tmp_path)
    assert list(cards) == [f"{tmp_path}/seed=0", f"{tmp_path}/seed=1"]
    assert {(card["measured"]["n_train"], card["measured"]["n_test"]) for card in cards.values()} == {(180, 20)}
    assert len({(tmp_path / f"seed={seed}" / "model.safetensors").read_bytes() for seed in (0, 1)}) == 2


def test_the_shipped_model_is_as_accurate_as_its_card_says(fashion_idx):
    x = np.frombuffer(gzip.decompress((fashion_idx / "t10k-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    y = np.frombuffer(gzip.decompress((fashion_idx / "t10k-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    stated = json.loads((MODEL / "model.json").read_text())["measured"]["accuracy"]
    with torch.no_grad():
        assert accuracy(demo_net(), x.reshape(-1, 28, 28), y) == pytest.approx(stated, abs=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("size", [32, 224])
@torch.no_grad()
def test_vgg16_starts_as_the_imagenet_network(size):
    theirs = timm.create_model("vgg16.tv_in1k", pretrained=True).eval()
    ours = imagenet_vgg16((3, size, size), 10).eval()
    x = torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    expected = theirs.pre_logits(torch.nn.functional.adaptive_avg_pool2d(theirs.features(x), 7)).flatten(1)
    torch.testing.assert_close(ours.head[:-1](ours.features(x)), expected, rtol=1e-3, atol=1e-3)
    assert expected.max() > 0 and not any(p.requires_grad for p in ours.features.parameters())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("train", "test", "least"), [("mnist-train", "mnist-test", 0.8), ("cifar10-train-8000", "cifar10-test-2000", 0.25)]
)
def test_lime_and_shap_on_mnist_and_cifar10(ray_cluster, reference_data, tmp_path, train, test, least):
    train, test = (reference_data / f"{name}.parquet" for name in (train, test))
    budget = {"epochs": 2, "batch_size": 32, "test": test, "test_limit": 300}
    training = {"data": {"source": train, "limit": 1500}, "model": {"source": "small-cnn"}, "training": budget}
    (card,) = fpray.train(training, tmp_path / "model").values()
    assert card["measured"]["accuracy"] > least
    swept = job(2, test, model={"source": tmp_path / "model"}, sweep={"explainer.name": ["lime", "shap"]})
    traces = records(fpray.run(swept, tmp_path / "run"), "FROM traces")
    assert len(traces) == 4 and all(t["outcome"] == "fixed_point" and t["final_size"] < t["size"] for t in traces)
