"""The latents that are named for a divergence, on SAEs whose cause is known, and what ablating them does."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from language import PROMPTS, WIDTH, Linear, save_sparsify, tiny, tokenizer
from safetensors.torch import load_file, save_file
from support import records

import fpray
from fpray.families.sae import theory
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.escape import escapes
from fpray.families.sae.system import Reconstructing, first_activation
from fpray.recursion.loop import recurse

CULPRIT = 3


@pytest.fixture
def planted(tmp_path):
    """Every latent halves its coordinate, but one doubles it. Its bias turns it on by the second step."""
    tensors = load_file(save_sparsify(tmp_path, gain=0.5) / "sae.safetensors")
    tensors["encoder.weight"][CULPRIT] *= 4
    tensors["encoder.weight"][WIDTH + CULPRIT] = 0
    tensors["encoder.bias"][CULPRIT] = 0.01
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, tmp_path / "new")
    (tmp_path / "new").replace(tmp_path / "sae.safetensors")
    return tmp_path


def traced(model, **explainer):
    explainer |= {"module": "layers.1", "min_explained_variance": "any"}
    return fpray.trace(model, PROMPTS, explainer, kind="sae", controls=[], evaluation={"texts": 0})


def test_the_planted_latent_is_named_and_ablating_it_ends_the_divergence(planted):
    net = tiny()
    net.model.norm.weight.data = torch.rand(WIDTH) + 0.5
    results = traced((net, tokenizer()), source=planted)
    first, *others = records(results, "drivers")
    assert (first["latent"], first["part"], first["takes_part"]) == (CULPRIT, pytest.approx(1), 1)
    assert first["traces"] == first["diverged"] == 5 and all(abs(other["part"]) < 1e-9 for other in others)
    logit_lens = net.lm_head(net.model.norm(torch.eye(WIDTH)[CULPRIT]))
    assert first["promoted_tokens"] == tokenizer().convert_ids_to_tokens(logit_lens.topk(5).indices)

    first_active = (
        f"SELECT min(step) FROM steps WHERE list_contains(latents, {CULPRIT}) GROUP BY input_id ORDER BY input_id"
    )
    entered = results.sql(f"SELECT entry_step FROM drivers WHERE latent = {CULPRIT} ORDER BY input_id").fetchall()
    assert entered == results.sql(first_active).fetchall() and set(entered) == {(1,), (2,)}

    for ablated, diverged in [([CULPRIT], 0), ([4, 5, 6], 1)]:
        results = traced((net, tokenizer()), source=planted, ablate=ablated)
        assert records(results, "summary")[0]["diverged"] == diverged
        assert not records(results, f"FROM steps WHERE list_has_any(latents, {ablated})")


def test_a_users_own_sae_is_ablated_too_and_an_unknown_latent_is_refused(planted):
    model = (tiny(), tokenizer(), Linear(np.diag([2.0] + [0.5] * (WIDTH - 1))))
    assert [records(traced(model, ablate=ablated), "summary")[0]["diverged"] for ablated in ([0], [1])] == [0, 1]
    with pytest.raises(fpray.JobError, match="no latent 32"):
        traced(model, ablate=[32])
    with pytest.raises(fpray.JobError, match="no latent 64"):
        traced(model[:2], source=planted, ablate=[64])


@pytest.mark.parametrize(("width", "n_active"), [(40, 12), (12, 40), (100, 80), (80, 100)])
@pytest.mark.parametrize("seed", range(3))
def test_a_part_is_how_much_the_growth_falls_when_its_latent_is_weakened(width, n_active, seed):
    torch.manual_seed(seed)
    W_enc, W_dec = torch.randn(2, n_active, width).double()
    zeros = {"b_enc": torch.zeros(n_active), "b_dec": torch.zeros(width), "shift": torch.zeros(width)}
    sae = Sae(activation="relu", W_enc=W_enc, W_dec=W_dec, **zeros)
    mode = theory.leading_mode(theory.AffineMap.of(sae, np.arange(n_active)))

    def growth(its_sae):
        return float(torch.linalg.eigvals(its_sae.W_enc.T @ its_sae.W_dec).abs().max())

    assert mode.growth == pytest.approx(growth(sae), rel=1e-8)
    for latent in range(4):
        weakened = W_dec.clone()
        weakened[latent] *= 1 - 1e-6
        fall = 1 - growth(replace(sae, W_dec=weakened)) / growth(sae)
        assert mode.parts[latent] == pytest.approx(fall / 1e-6, abs=1e-4)


def test_a_latent_that_takes_over_after_the_bound_is_the_one_that_is_named():
    """Axis 0 doubles, and crosses the bound. From 10,000 on it turns a latent on that makes axis 1 triple."""
    W_enc = torch.zeros(2, WIDTH)
    W_enc[0, 0], W_enc[1, 0], W_enc[1, 1] = 2, 1, 3
    zeros = torch.zeros(WIDTH)
    sae = Sae(
        activation="relu",
        W_enc=W_enc,
        b_enc=torch.tensor([0, -1e4]),
        W_dec=torch.eye(WIDTH)[:2],
        b_dec=zeros,
        shift=zeros,
    )
    (trace,) = recurse(Reconstructing(sae, "cpu"), [first_activation(np.eye(WIDTH, dtype=np.float32)[0])], 100)
    assert trace.path[-1].latents.tolist() == [0]
    (escape,) = escapes(sae, [trace.path])
    mode = theory.leading_mode(theory.AffineMap.of(sae, escape.latents))
    assert escape.entry_steps.tolist() == [1, 15]  # 2^14 is the first power above 10,000.
    assert mode.leads_to(escape.direction) and (mode.growth, *mode.parts) == pytest.approx((3, 0, 1))


def test_no_latent_is_named_where_all_grow_alike(tmp_path):
    results = traced((tiny(), tokenizer()), source=save_sparsify(tmp_path, gain=1.5))
    assert records(results, "summary")[0]["diverged"] == 1 and not records(results, "drivers")
