"""The recursion on images, against the paper and against cases with a known answer."""

import io

import numpy as np
import pytest
import torch
from captum.attr import LRP
from PIL import Image
from scipy.ndimage import gaussian_filter
from support import demo_net, images, job, linear, records
from torch import nn

import fpray
from fpray.models.classifiers.architectures import small_cnn
from fpray.models.classifiers.chain import as_chain


class Flat(nn.Module):
    """The demo's network without `nn.Flatten`, which captum rejects."""

    def __init__(self):
        super().__init__()
        net = demo_net()
        self.features, self.head = net.features[:-1], net.head

    def forward(self, x):
        return self.head(self.features(x).flatten(1))


def the_papers_loop(f, x):
    """Definition 2.2 with section 3.1's support function, one image at a time, on captum's LRP."""
    y = f(x).argmax().item()
    explanations = [x]
    while True:
        relevance = LRP(f).attribute(x.clone().requires_grad_(), target=y)
        x = torch.where(relevance > 0, x, 0)
        if torch.equal(x, explanations[-1]):
            return [((x != 0).flatten().tolist(), f(x).argmax().item()) for x in explanations]
        explanations.append(x)


def test_a_run_gives_the_masks_of_the_papers_loop(ray_cluster, tmp_path):
    # In float64, where no score's sign hangs on the order in which a processor adds.
    run = fpray.run(job(100), tmp_path, set={"model.dtype": "float64"})
    steps = run.sql("SELECT input_id, mask, prediction FROM steps ORDER BY input_id, step").fetchall()
    f = Flat().double()
    expected = [(i, *step) for i, x in enumerate(images(100).double()) for step in the_papers_loop(f, x[None])]
    assert len(expected) > 500 and steps == expected

    in_float32 = (
        fpray.trace(demo_net(), images(100), "lrp").sql("SELECT input_id, mask, prediction FROM steps").fetchall()
    )
    assert len({step[0] for step in in_float32 if step not in expected}) <= 1


@pytest.mark.parametrize("explainer", ["lrp", "integrated-gradients", {"name": "lime", "features": "pixels"}], ids=str)
def test_a_linear_model_keeps_its_positive_weights(explainer):
    traced = fpray.trace(linear([1.0, -0.5, 2.0, 1.0], (0.0, 0.0)), torch.tensor([[[[1.0, 1], [1, 0]]]]), explainer)
    (trace,), (first, last) = traced.traces.to_pylist(), traced.steps.to_pylist()
    assert (first["mask"], last["mask"]) == ([True, True, True, False], [True, False, True, False])
    assert (trace["outcome"], trace["n_steps"], trace["size"], trace["final_size"]) == ("fixed_point", 1, 3, 2)
    assert trace["certified"] and (last["kept_share"], last["jaccard_previous"]) == (0.5, 2 / 3)
    assert last["confidence"] == pytest.approx(1 / (1 + np.exp(-3)))


def test_keeping_the_class_is_no_certificate_if_all_or_nothing_is_left():
    x = torch.tensor([[1.0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]]).view(3, 1, 2, 2)
    found = fpray.trace(linear([1.0, -1, 1, 1]), x, "lrp").sql(
        "SELECT outcome, n_steps, preserved, certified FROM traces"
    )
    assert found.fetchall() == [("unchanged", 0, True, False), ("empty", 1, True, False), ("empty", 0, True, False)]


class Root(nn.Module):
    def forward(self, x):
        return x.sqrt()


def test_nan_scores_are_an_error_and_not_an_empty_fixed_point():
    x = torch.tensor([[1.0, 1, 1, 1], [1, 1, 1, 0]]).view(2, 1, 2, 2)
    traced = fpray.trace(nn.Sequential(Root(), linear([1.0] * 4)), x, "integrated-gradients")
    fine, failed = traced.traces.to_pylist()
    assert (fine["outcome"], failed["outcome"]) == ("unchanged", "error") and "not finite" in failed["error"]
    assert failed["preserved"] is failed["n_steps"] is None and set(traced.steps["input_id"].to_pylist()) == {0}
    assert records(traced, "summary")[0]["preserved"] == 1


def test_a_step_limit_is_not_certified():
    traced = fpray.trace(demo_net(), images(5), "lrp", max_steps=2)
    assert traced.sql("SELECT DISTINCT outcome, n_steps, certified FROM traces").fetchall() == [
        ("step_limit", 2, False)
    ]


@pytest.mark.parametrize("explainer", [{"name": "lime", "samples": 50}, {"name": "random"}], ids=str)
def test_a_trace_depends_on_the_seed_and_not_on_the_other_inputs(explainer):
    def masks(n, seed):
        traced = fpray.trace(demo_net(), images(n), explainer | {"features": "superpixels"}, seed=seed)
        return traced.sql("SELECT mask FROM steps WHERE input_id < 2").fetchall()

    assert masks(2, seed=0) == masks(6, seed=0) != masks(2, seed=1)


def test_random_scores_are_new_at_each_step():
    (summary,) = records(fpray.trace(demo_net(), images(50), "random"), "summary")
    assert summary["steps"] > 6 and summary["final_size"] < 3


@pytest.mark.parametrize("baseline", ["zero", 0.8, "mean", "blur"])
def test_the_stored_sample_rebuilds_every_state(baseline):
    x, net = images(5), demo_net()
    explainer = {"name": "lrp", "features": "superpixels", "baseline": baseline}
    traced = fpray.trace(net, x, explainer, set={"model.normalize": {"mean": 0.2, "std": 1.0}})
    expected = {"zero": 0.2, 0.8: 0.8, "mean": x.mean().item(), "blur": gaussian_filter(x[1, 0], 3.5)}[baseline]
    query = "FROM steps JOIN samples USING (input_id) JOIN traces USING (input_id) WHERE input_id = 1"
    for step in records(traced, f"SELECT image, baseline, segments, mask, confidence, traces.prediction {query}"):
        image, blank = (np.asarray(Image.open(io.BytesIO(step[name]))) / 255 for name in ("image", "baseline"))
        np.testing.assert_allclose(blank, expected + np.zeros((28, 28)), atol=0.51 / 255)
        state = np.where(np.array(step["mask"])[step["segments"]].reshape(28, 28), image, expected) - 0.2
        probabilities = net(torch.tensor(state).float()[None, None]).softmax(1)[0]
        assert probabilities[step["prediction"]].item() == pytest.approx(step["confidence"], abs=1e-4)
    assert step["mask"].count(False) > 0


def test_patches_at_the_edge_are_smaller():
    traced = fpray.trace(
        linear([1.0] * 14 + [-1.0]), torch.ones(1, 1, 3, 5), {"name": "lrp", "features": "patches", "patch_size": 2}
    )
    assert traced.sql("SELECT size, kept_share FROM steps").fetchall() == [
        (6, pytest.approx(1)),
        (5, pytest.approx(14 / 15)),
    ]


def test_trace_leaves_the_callers_model_alone():
    net = demo_net().train()
    fpray.trace(net, images(1), "lrp")
    assert net.training and all(p.requires_grad and p.is_contiguous() for p in net.parameters())


class Squeezing(nn.Module):
    def forward(self, x):
        return x.squeeze()


class Dropping(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x)


@pytest.mark.parametrize(
    ("net", "cause"),
    [
        (nn.Sequential(demo_net(), Dropping()), "changes from call to call"),
        (nn.Sequential(nn.BatchNorm2d(1, track_running_stats=False), demo_net()), "rest of the batch"),
        (nn.Sequential(demo_net(), nn.Sigmoid()), "sigmoid"),
        (nn.Sequential(nn.Flatten(), nn.Linear(784, 1)), "two classes or more"),
        (nn.Sequential(nn.Flatten(), nn.Linear(100, 2)), "model.input_shape"),
        (nn.Sequential(demo_net(), Squeezing()), "squeeze"),
        ("a model", "torch module"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_that_would_give_wrong_numbers_is_refused(net, cause):
    with pytest.raises(fpray.JobError, match=cause):
        fpray.trace(net, images(2), "lrp")


@pytest.mark.parametrize("size", [(28, 28), (9, 14)])
def test_the_shortcuts_give_torchs_own_logits_and_gradients(size):
    torch.manual_seed(0)
    net, x, target = (
        small_cnn((3, *size), 4).double().requires_grad_(False),
        torch.randn(5, 3, *size).double(),
        torch.arange(5) % 4,
    )
    x[:, :, :6] = 0  # Ties in the pooling must fall as torch's do.
    chain, logits = as_chain(net), net(given := x.clone().requires_grad_())
    expected = torch.autograd.grad(logits[range(5), target].sum(), given)[0], logits, logits
    torch.testing.assert_close((*chain.gradients(x, target), chain.logits(x)), expected)
    net[0][3].register_forward_hook(lambda *_: None)
    assert as_chain(net) is as_chain(nn.Sequential(nn.ReLU())) is as_chain(nn.Conv2d(1, 1, 3, stride=2)) is None


def test_z_plus_does_not_hang_on_the_sign_of_the_logit():
    def masks(shift):
        net = demo_net()
        net.head[-1].bias.data += shift
        return fpray.trace(net, images(5), {"name": "lrp", "rule": "z+", "keep": "above-mean"}).steps["mask"]

    assert masks(-30).equals(masks(0))


def test_trace_takes_tensors_and_devices_as_torch_has_them():
    traced = fpray.trace(
        demo_net(), images(2).bfloat16(), "lrp", device=torch.device("cpu"), labels=torch.tensor([9, 2])
    )
    assert traced.sql("SELECT label, prediction FROM traces").fetchall() == [(9, 9), (2, 2)]
