"""SAEs whose fate is known beforehand."""

import math

import numpy as np
import pytest
import torch
from language import PROMPTS, WIDTH, Linear, save_sparsify, tiny, tokenizer
from support import records

import fpray
from fpray.families.sae import theory
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.system import Reconstructing


def traced(sae, width=WIDTH, explainer=None, **settings):
    explainer = {"hookpoint": "layers.1", "min_explained_variance": "any"} | (explainer or {})
    model = (tiny(width=width), tokenizer(), sae)
    if not hasattr(sae, "encode"):
        model, explainer = model[:2], explainer | {"source": sae}
    return fpray.trace(model, PROMPTS, explainer, kind="sae", evaluation={"texts": 0}, **settings)


def only(results, columns):
    (row,) = results.sql(f"SELECT DISTINCT {columns} FROM traces").fetchall()
    return row


def test_a_lossless_sae_leaves_the_input_unchanged(tmp_path):
    results = traced(save_sparsify(tmp_path))
    assert only(results, "outcome, n_steps, certified, closed_form_keeps_set") == ("unchanged", 0, True, None)
    assert [row["prompts"] for row in records(results, "table2")] == [5] * 4


def test_one_that_converges(tmp_path):
    # Each coordinate follows |z| -> 0.4 |z| + 0.6, and so ends at 1 in size. Its opposite latent ends 0.8 lower.
    results = traced(save_sparsify(tmp_path, gain=0.4, bias=0.6))
    assert only(results, "outcome, period, final_size, closed_form_keeps_set") == ("fixed_point", 1, WIDTH, True)
    for row in results.traces.to_pylist():
        assert (row["spectral_radius"], row["closed_form_norm"]) == pytest.approx((0.4, WIDTH**0.5), rel=1e-5)
        assert row["closed_form_distance"] < 1e-2 and row["contraction_radius"] == pytest.approx(1, rel=1e-4)
    # The prompts end in different orthants.
    assert [row["prompts"] for row in records(results, "attractors")] == [1] * 5


def test_one_that_collapses(tmp_path):
    results = traced(save_sparsify(tmp_path, gain=0.7, bias=-0.1))
    assert only(results, "outcome, final_size, final_norm, certified") == ("empty", 0, 0, False)
    assert [(row["attractor"], row["prompts"]) for row in records(results, "attractors")] == [("point", 5)]


def test_one_that_cycles(tmp_path):
    results = traced(save_sparsify(tmp_path, gain=-1.0))
    assert only(results, "outcome, period, n_steps, certified, support_repeat_step") == ("cycle", 2, 1, False, None)
    base, _, double = records(results, "table2")
    assert (double["setting"], double["norm_ratio"]) == ("double", base["norm_ratio"])


def test_one_that_diverges_while_its_latents_repeat(tmp_path):
    results = traced(save_sparsify(tmp_path, gain=1.5))
    crossing = math.ceil(math.log(1000, 1.5))
    assert only(results, "outcome, support_repeat_step, diverged_step, n_steps") == ("diverged", 2, crossing, crossing)
    (row,) = records(results, "divergence")
    assert (row["set_repeated"], row["diverged"], row["spectral_radius"]) == pytest.approx((1, 1, 1.5))
    assert records(results, "table2")[3]["settled"] == 0 and only(results, "contraction_radius") == (None,)

    rescaled = traced(tmp_path, explainer={"rescale": True})
    assert only(rescaled, "outcome, spectral_radius") == ("unchanged", None)
    assert records(rescaled, "divergence")[0]["explainer"] == "sae-rescaled"


def test_a_diverged_trace_goes_on_until_its_latents_repeat():
    class Shedding(Linear):
        def encode(self, z):
            return 10 * z * (torch.arange(WIDTH) > min(6, (z[0] == 0).sum()))

    assert only(traced(Shedding(0)), "outcome, support_repeat_step, n_steps, diverged_step < 6") == (
        "diverged",
        8,
        8,
        True,
    )


@pytest.mark.parametrize(
    ("W", "outcome", "verdict"),
    [
        (-0.97 * np.eye(WIDTH), "fixed_point", "contracts"),  # Near its last state but one long before it settles.
        (np.diag([1.0] + [0.5] * (WIDTH - 1)), "fixed_point", "neutral"),
        (np.roll(np.eye(WIDTH), 8, 0), "cycle", "rotates"),
        (1.001 * np.eye(WIDTH), "step_limit", "expands"),
    ],
    ids=["damped", "projecting", "turning", "creeping"],
)
def test_linear_cases(W, outcome, verdict):
    assert only(traced(Linear(W), controls=[]), "outcome, linear_verdict") == (outcome, verdict)


def test_figure_9_agrees_with_the_eigenvalues():
    random = np.random.default_rng(0)
    for radius in [*random.uniform(0.1, 0.95, 8), *random.uniform(1.05, 3, 8)]:
        W = random.normal(size=(10, 10))
        W *= radius / abs(np.linalg.eigvals(W)).max()
        outcome, verdict, found = only(
            traced(Linear(W), width=10, controls=[]), "outcome, linear_verdict, spectral_radius"
        )
        assert (outcome, verdict) == (("fixed_point", "contracts") if radius < 1 else ("diverged", "expands"))
        assert found == pytest.approx(radius, rel=1e-4)


def test_traces_that_escape_along_one_eigenvector_are_grouped_by_its_sign():
    results = traced(Linear(np.diag([2.0] + [0.5] * (WIDTH - 1))))
    signs = [sketch[0] > 0 for sketch in results.traces["final_sketch"].to_pylist()]
    assert sorted(row["prompts"] for row in records(results, "attractors")) == sorted(map(signs.count, set(signs)))


def test_a_nonlinear_sae_gets_no_linear_verdict():
    class Clipped(Linear):
        def encode(self, z):
            return z.clamp(-100, 100) / 2

    assert only(traced(Clipped(0)), "linear_verdict, spectral_radius") == (None, None)


def test_the_noise_control_is_as_far_out_as_the_sae():
    # The SAE only scales the final norm's input, which changes nothing; noise of that size changes the token.
    results = traced(Linear(3 * np.eye(WIDTH)), explainer={"hookpoint": "layers.2"})
    (row,) = records(results, "divergence")
    assert (row["break_step"], row["outlasts_noise"]) == (None, 1) and row["kl_over_noise"] < 1e-3
    assert len(records(results, "FROM controls")) == 5 and not records(
        traced(Linear(np.eye(WIDTH)), controls=[]), "FROM controls"
    )


@pytest.mark.parametrize("activation", ["topk", "relu", "jumprelu", "gated"])
def test_what_the_theory_claims_is_true_of_the_sae_itself(activation):
    torch.manual_seed(0)
    W, n = torch.nn.functional.normalize(torch.randn(24, 8)), 24
    extra = {
        "topk": {"k": 4},
        "jumprelu": {"threshold": torch.rand(n) / 2},
        "gated": {"gain": torch.rand(n) + 0.5, "b_mag": torch.randn(n) + 1},
    }
    b_dec = torch.randn(8)
    sae = Sae(
        activation=activation,
        W_enc=0.15 * W,
        b_enc=torch.randn(n),
        W_dec=W,
        b_dec=b_dec,
        shift=b_dec,
        **extra.get(activation, {}),
    )
    system = Reconstructing(sae, torch.randn(1, 8), stored=n)
    (trace,) = system.run(500)
    last = trace.path[-1]
    (z,) = system.history.at([last])
    (found,) = theory.affine_reasons(sae, system.last_sets, z[None])
    jacobian = torch.autograd.functional.jacobian(lambda x: sae(x[None]).reconstruction[0], z)
    assert trace.outcome == "fixed_point" and found.closed_form_keeps_set and found.closed_form_distance < 1e-3
    assert found.spectral_radius == pytest.approx(torch.linalg.eigvals(jacobian).abs().max().item(), rel=1e-5)

    def stays(radius):
        edge = z + radius * torch.nn.functional.normalize(torch.cat([torch.randn(3000, 8), W, -W]))
        moved, latents, values = sae(edge)
        same = all(
            row[active != 0].tolist() == last.latents.tolist() for row, active in zip(latents, values, strict=True)
        )
        return same and bool(((moved - z).norm(dim=1) < radius).all())

    assert stays(0.99 * found.contraction_radius) and not stays(3 * found.contraction_radius)


def test_a_repeat_in_the_application_that_closes_a_trace_counts():
    assert only(traced(Linear(-np.eye(WIDTH))), "outcome, n_steps, support_repeat_step") == ("cycle", 1, 2)
    projecting = traced(Linear(np.diag([1.0] * 16 + [0.0] * 16)))
    assert 0 < records(projecting, "divergence")[0]["norm_ratio_at_repeat"] < 1
    assert only(traced(Linear(np.eye(WIDTH))), "outcome, size, final_size") == ("unchanged", WIDTH, WIDTH)
