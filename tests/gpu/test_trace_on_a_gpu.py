"""`fpray.trace` with what the caller holds on a GPU, and how often the host has to wait for one."""

import gc
import importlib
import re

import pytest
import torch
from comparing import assert_same_results
from language import PROMPTS, WIDTH, Linear, save_sparsify, tiny, tokenizer
from support import ROOT, demo_net, images

import fpray

SAE_TABLES = ("traces", "steps", "controls", "drivers", "evaluations")
ANYWHERE = {"module": "layers.1", "min_explained_variance": "any"}


def random_sae(activation, n_latents):
    """One of SAELens's, of which some traces diverge."""
    import sae_lens

    torch.manual_seed(0)
    options = {"k": 6} if activation == "TopK" else {}
    config = getattr(sae_lens, f"{activation}SAEConfig")(d_in=WIDTH, d_sae=n_latents, **options)
    sae = getattr(sae_lens, f"{activation}SAE")(config).requires_grad_(False)
    sae.W_enc.data = torch.randn(WIDTH, n_latents) / WIDTH**0.5 + 0.1
    sae.W_dec.data = sae.W_enc.T * 40 / n_latents * (4 if activation == "TopK" else 1)
    return sae


def test_inputs_and_labels_may_be_lists_of_the_gpus_tensors(device):
    x, labels = images(2), torch.tensor([9, 2])
    settings = {"controls": [], "verdict": {"sample": 0}}
    found = fpray.trace(demo_net().to(device), list(x.to(device)), "lrp", labels=list(labels.to(device)), **settings)
    assert_same_results(found, fpray.trace(demo_net(), x, "lrp", labels=labels, device="cpu", **settings), ["traces"])


def test_an_explainer_that_draws_on_the_gpu_is_seeded_and_leaves_its_stream(device):
    explainer = {"name": "captum", "method": "GradientShap", "options": {"stdevs": 0.5}}
    before = torch.get_device_module(device).get_rng_state()
    first, second = (fpray.trace(demo_net(), images(1), explainer, controls=[], verdict={"sample": 0}) for _ in "12")
    assert first.steps == second.steps and torch.equal(torch.get_device_module(device).get_rng_state(), before)


@pytest.mark.parametrize("where_its_weights_are", ["cpu", "gpu"])
def test_an_sae_that_is_no_module_works_where_its_weights_are(device, where_its_weights_are):
    W = 1.5 * torch.eye(WIDTH).roll(1, 0)
    sae = Linear(W.to(device) if where_its_weights_are == "gpu" else W)
    found = fpray.trace((tiny().to(device), tokenizer(), sae), PROMPTS, ANYWHERE, kind="sae")
    assert_same_results(found, fpray.trace((tiny(), tokenizer(), Linear(W)), PROMPTS, ANYWHERE, kind="sae"), SAE_TABLES)


@pytest.mark.parametrize(
    ("activation", "n_latents"), [("TopK", 80), ("Standard", 80), ("Gated", 80), ("JumpReLU", 1400)]
)
def test_each_kind_of_sae_has_its_theory_and_drivers(device, activation, n_latents):
    explainer = ANYWHERE | {"center": False}
    models = [(tiny().to(where), tokenizer(), random_sae(activation, n_latents)) for where in (device, "cpu")]
    found, expected = (fpray.trace(model, PROMPTS, explainer, kind="sae", max_steps=20) for model in models)
    assert_same_results(found, expected, SAE_TABLES)
    assert len(found.sql("FROM drivers")) > 0


def test_an_sae_that_converges_has_its_closed_form(device, tmp_path):
    explainer = ANYWHERE | {"source": save_sparsify(tmp_path, gain=0.4, bias=0.6)}
    traces = fpray.trace((tiny().to(device), tokenizer()), PROMPTS, explainer, kind="sae").traces.to_pylist()
    assert [trace["contraction_radius"] for trace in traces] == pytest.approx([1] * len(PROMPTS), rel=1e-4)


def test_a_language_model_is_used_where_it_is_with_tf32_off(device):
    class Watching(Linear):
        def encode(self, z):
            seen.add(torch.backends.cuda.matmul.allow_tf32)
            return super().encode(z)

    seen = set()
    model = (tiny().to(device), tokenizer(), Watching(torch.eye(WIDTH)))
    torch.set_float32_matmul_precision("high")
    try:
        fpray.trace(model, PROMPTS, ANYWHERE, kind="sae", device=device)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {False}
    with pytest.raises(fpray.JobError, match=r"Call `model.to\('cpu'\)`"):
        fpray.trace(model, PROMPTS, ANYWHERE, kind="sae", device="cpu")


@pytest.mark.parametrize("activation", ["TopK", "JumpReLU"])
def test_the_waits_of_an_sae_do_not_grow_with_its_batch(device, usage, activation):
    model = (tiny().to(device), tokenizer(), random_sae(activation, 80 if activation == "TopK" else 1400))
    waits = []
    for copies in (4, 20):
        usage.reset()
        settings = {"max_steps": 20, "evaluation": {"texts": 0}}
        fpray.trace(
            model, PROMPTS * copies, ANYWHERE | {"center": False}, labels=["a"] * 5 * copies, kind="sae", **settings
        )
        waits.append(usage.waits.total())
    assert 0 < waits[1] <= waits[0]


@pytest.mark.parametrize("explainer", [{"name": "lime", "samples": 20}, {"name": "shap", "samples": 4}])
def test_no_step_asks_the_gpu_for_a_masks_size(usage, explainer):
    usage.reset()
    traced = fpray.trace(demo_net(), images(6), explainer, controls=[], verdict={"sample": 0})
    values_asked_for = sum(
        count for (kind, line), count in usage.waits.items() if "scalar" in kind and "cut.py" in line
    )
    assert len(traced.steps) > 12 and values_asked_for < 6


def test_the_benchmarks_of_a_real_gpu_run(device, usage, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "gpu")
    monkeypatch.setattr("sys.argv", ["throughput.py", "--small"])
    importlib.import_module("throughput").main()
    gc.unfreeze()
    assert len(re.findall(r"^\| (LIME|SHAP|LRP|Llama)", capsys.readouterr().out, re.M)) == 7


def test_a_shard_that_does_not_fit_is_traced_in_pieces(device, usage):
    model = (tiny().to(device), tokenizer(), Linear(1.2 * torch.eye(WIDTH)))
    settings = {"kind": "sae", "evaluation": {"texts": 0}, "controls": []}
    usage.reset()
    whole = fpray.trace(model, PROMPTS * 8, ANYWHERE, **settings)
    usage.capacity = usage.held_bytes + (usage.peak_bytes - usage.held_bytes) / 3
    assert_same_results(fpray.trace(model, PROMPTS * 8, ANYWHERE, **settings), whole, ["traces", "steps"])
