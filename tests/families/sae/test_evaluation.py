"""L0, explained variance and cross-entropy recovered, against SAELens's own evaluation."""

import numpy as np
import pytest
import torch
from datasets import Dataset
from language import WIDTH, Linear, saelens, tiny, tokenizer
from sae_lens import ActivationsStore
from sae_lens.evals import EvalConfig, run_evals
from sae_lens.load_model import HookedProxyLM
from sae_lens.training.activation_scaler import ActivationScaler
from support import records

import fpray

BOS = 95
TEXTS = ["The capital of Austria i", "Which of these is a rept", "Water boils at a lower t", "She opened the door, loo"]


def traced(model, texts=TEXTS, settings=None, **explainer):
    explainer["min_explained_variance"] = "any"
    return fpray.trace(model, texts, explainer, kind="sae", controls=[], **{"max_steps": 2} | (settings or {}))


def nearly_lossless(hook):
    """A JumpReLU whose latents are the axes, with some noise."""
    metadata = {"hook_name": hook, "prepend_bos": True, "context_size": 25, "dataset_path": "-"}
    sae = saelens("JumpReLU", metadata)
    axes = torch.cat([torch.eye(WIDTH), -torch.eye(WIDTH), torch.zeros(16, WIDTH)])
    sae.W_enc.data = axes.T + sae.W_enc / 10
    sae.W_dec.data = axes + sae.W_dec / 10
    return sae


def by_saelens(net, sae):
    rows = [[BOS, *tokenizer()(text)["input_ids"]] for text in TEXTS]
    model = HookedProxyLM(net, tokenizer())
    dataset = Dataset.from_dict({"tokens": rows})
    store = ActivationsStore.from_sae(
        model, sae, dataset, store_batch_size_prompts=len(rows), disable_concat_sequences=True
    )
    wanted = EvalConfig(
        n_eval_reconstruction_batches=1,
        n_eval_sparsity_variance_batches=1,
        compute_ce_loss=True,
        compute_sparsity_metrics=True,
        compute_variance_metrics=True,
    )
    metrics, _ = run_evals(sae, store, model, ActivationScaler(), wanted, exclude_special_tokens=[BOS])
    return {
        "l0": metrics["sparsity"]["l0"],
        "explained_variance": metrics["reconstruction_quality"]["explained_variance"],
        "ce_recovered": metrics["model_performance_preservation"]["ce_loss_score"],
    }


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("hook", "position"), [("model.layers.1", "all"), ("model.layers.0.mlp", -1)])
def test_the_usual_figures_are_saelenss_at_each_step(hook, position):
    sae = nearly_lossless(hook)
    results = traced((tiny(), tokenizer(), sae), position=position)
    first, second = records(results, "reconstruction")
    (summary,) = records(results, "summary")
    expected = by_saelens(tiny(), sae)
    assert 0.3 < expected["explained_variance"] < 0.99 and first["tokens"] == 4 * 24
    assert {name: summary[name] for name in expected} == pytest.approx(expected, rel=1e-3)

    encode, decode = sae.encode, sae.decode
    sae.encode = lambda z: encode(decode(encode(z)))
    twice = by_saelens(tiny(), sae)
    assert {name: second[name] for name in twice} == pytest.approx(twice, rel=1e-3)
    for name in twice:
        assert summary[f"{name}_by_step"] == [first[name], second[name]]


def test_the_margin_is_near_the_bootstraps():
    stream = np.random.RandomState(0)
    texts = ["".join(stream.choice(list("abcdefgh "), stream.randint(3, 30))) + "!" for _ in range(50)]
    results = traced((tiny(), tokenizer(), nearly_lossless("model.layers.1")), texts, {"max_steps": 1})
    active, tokens = np.array(results.sql("SELECT n_active, n_tokens FROM evaluations WHERE step = 1").fetchall()).T
    draws = stream.randint(50, size=(4000, 50))
    spread = (active[draws].sum(1) / tokens[draws].sum(1)).std()
    assert records(results, "summary")[0]["l0_margin"] == pytest.approx(1.96 * spread, rel=0.1)


def test_a_centred_sae_is_not_asked_to_explain_the_mean():
    net = tiny("gpt2")
    net.transformer.wte.weight.data += 5 * torch.randn(96, 1)
    (summary,) = records(traced((net, tokenizer(), Linear(torch.eye(WIDTH))), hookpoint="h.1", center=True), "summary")
    assert (summary["explained_variance"], summary["ce_recovered"]) == pytest.approx((1, 1), abs=1e-3)


def test_a_diverged_token_stays_where_it_was_and_an_overflow_gives_no_loss():
    def by_step(gain):
        model = (tiny(), tokenizer(), Linear(gain * torch.eye(WIDTH)))
        return records(traced(model, settings={"max_steps": 4}, hookpoint="layers.1"), "reconstruction")

    unexplained = np.array([1 - row["explained_variance"] for row in by_step(40)])
    assert unexplained / unexplained[0] == pytest.approx([1, 41**2, 41**2, 41**2], rel=1e-4)
    assert {row["ce_recovered"] for row in by_step(1e25)} == {None}
