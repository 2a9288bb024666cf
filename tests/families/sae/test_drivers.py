"""The latents that are named for a divergence, on SAEs whose cause is known, and what ablating them does."""

import numpy as np
import pytest
import torch
from language import PROMPTS, WIDTH, Linear, all_active, save_sparsify, tiny, tokenizer
from safetensors.torch import load_file, save_file
from support import records

import fpray
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.escape import escapes
from fpray.families.sae.modes import leading_modes
from fpray.families.sae.system import Reconstructing
from fpray.families.sae.theory import affine_reasons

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


@pytest.mark.parametrize(("width", "n_active"), [(40, 12), (12, 40), (100, 80), (80, 100), (20, 600), (100, 600)])
@pytest.mark.parametrize("seed", range(3))
def test_a_part_is_how_much_the_growth_falls_when_its_latent_is_weakened(width, n_active, seed):
    torch.manual_seed(seed)
    W_enc, W_dec = torch.randn(2, n_active, width)
    gain = torch.rand(n_active) + 0.5
    zeros = {"b_enc": torch.zeros(n_active), "b_dec": torch.zeros(width), "shift": torch.zeros(width)}
    sae = Sae(activation="gated", W_enc=W_enc, W_dec=W_dec, gain=gain, b_mag=torch.zeros(n_active), **zeros)
    (found_growth,), (parts,), _ = leading_modes(sae, all_active(n_active))

    def growth(decoder):
        return float(torch.linalg.eigvals((W_enc.T.double() * gain) @ decoder).abs().max())

    assert found_growth == pytest.approx(growth(W_dec.double()), rel=1e-5)
    for latent in parts.topk(4).indices:
        weakened = W_dec.double()
        weakened[latent] *= 1 - 1e-6
        fall = 1 - growth(weakened) / growth(W_dec.double())
        assert parts[latent] == pytest.approx(fall / 1e-6, rel=1e-3)


@pytest.mark.parametrize("copies", [1, 300])
def test_a_pair_of_eigenvalues_that_turns_has_a_radius_and_leads_to_no_direction(copies):
    turning = 2 * torch.tensor([[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 0.5]])
    zeros = {"b_enc": torch.zeros(3 * copies), "b_dec": torch.zeros(3), "shift": torch.zeros(3)}
    sae = Sae(
        activation="relu", W_enc=torch.eye(3).repeat(copies, 1) / copies, W_dec=turning.repeat(copies, 1), **zeros
    )
    (reasons,) = affine_reasons(sae, all_active(3 * copies), torch.ones(1, 3))
    assert reasons.spectral_radius == pytest.approx(2, rel=1e-5)
    modes = leading_modes(sae, all_active(3 * copies))
    assert modes.parts.view(copies, 3).sum(0).tolist() == pytest.approx([0.5, 0.5, 0], abs=1e-5)
    assert not modes.lead_to(torch.eye(3)).any()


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
    system = Reconstructing(sae, torch.eye(WIDTH)[:1], stored=2)
    traces = system.run(100)
    assert traces[0].path[-1].latents.tolist() == [0]
    escape = escapes(sae, system, traces, [0])
    modes = leading_modes(sae, escape.sets)
    assert escape.sets.since.tolist() == [[1, 15]]  # 2^14 is the first power above 10,000.
    assert modes.lead_to(escape.directions) and (*modes.growth, *modes.parts[0]) == pytest.approx((3, 0, 1))


def test_no_latent_is_named_where_all_grow_alike(tmp_path):
    results = traced((tiny(), tokenizer()), source=save_sparsify(tmp_path, gain=1.5))
    assert records(results, "summary")[0]["diverged"] == 1 and not records(results, "drivers")
