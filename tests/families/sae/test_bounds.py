"""An SAE with very many active latents, and a shard that runs out of memory."""

import pytest
import torch
from language import PROMPTS, WIDTH, save_sparsify, tiny, tokenizer
from safetensors.torch import save_file
from support import DEMO, command, records, saved

import fpray
from fpray.families.sae.active_sets import ActiveSets
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.rows import SaeStep, SaeTrace
from fpray.families.sae.theory import affine_reasons
from fpray.runner.differences import first_difference

COPIES = 20
CRAMPED = """
import os, torch

class Cramped:
    def encode(self, z):
        if 3 < len(z) < 8 and os.path.exists({flag!r}):
            raise torch.OutOfMemoryError("out of memory")
        return z * (0.3 + len(z) / 20)  # As in bfloat16, a result depends on its batch.

    def decode(self, code):
        return code

def build():
    return Cramped()
"""


@pytest.fixture
def crowded(tmp_path):
    """Each axis has 20 latents for each sign, so 640 are active. The first axis doubles, and the others halve."""
    axes = torch.cat([torch.eye(WIDTH), -torch.eye(WIDTH)]).repeat(COPIES, 1)
    gains = torch.tensor([2.0] + [0.5] * (WIDTH - 1))
    save_sparsify(tmp_path, expansion_factor=2 * COPIES, k=WIDTH * COPIES)
    tensors = {"encoder.weight": axes * gains / COPIES, "encoder.bias": torch.zeros(len(axes)), "W_dec": axes}
    save_file(tensors | {"b_dec": torch.zeros(WIDTH)}, tmp_path / "sae.safetensors")
    return tmp_path


def traced(source, **explainer):
    explainer |= {"source": source, "module": "layers.1", "min_explained_variance": "any"}
    return fpray.trace((tiny(), tokenizer()), PROMPTS, explainer, kind="sae", controls=[], evaluation={"texts": 0})


def test_a_large_set_has_its_size_overlaps_radius_and_drivers_but_no_list_and_no_closed_form(crowded):
    results = traced(crowded)
    steps = "SELECT DISTINCT size, jaccard_first, latents, latent_values FROM steps WHERE step > 0"
    assert results.sql(steps).fetchall() == [(WIDTH * COPIES, 1, None, None)]
    for trace in results.traces.to_pylist():
        assert (trace["spectral_radius"], trace["closed_form_norm"]) == (pytest.approx(2, rel=1e-5), None)
    drivers = records(results, "FROM drivers")
    assert len(drivers) == len(PROMPTS) * COPIES and all(row["latent"] % WIDTH == 0 for row in drivers)
    assert [row["part"] for row in drivers] == pytest.approx([1 / COPIES] * len(drivers), rel=1e-4)

    whole = traced(crowded, stored_latents="all")
    assert whole.sql("SELECT DISTINCT len(latents) FROM steps WHERE step > 0").fetchall() == [(WIDTH * COPIES,)]


@pytest.mark.parametrize(
    ("row_type", "replayed", "stored"),
    [
        (SaeStep, {"step": 1, "size": 600, "latents": None, "latent_values": None}, {"latents": [1]}),
        (SaeTrace, dict.fromkeys(vars(SaeTrace(input_id=0))) | {"final_size": 600}, {"closed_form_norm": 1.0}),
    ],
)
def test_verify_passes_over_just_what_the_replay_leaves_out(row_type, replayed, stored):
    assert first_difference(row_type, [replayed | stored], [replayed]) is None
    small = replayed | {"final_size": 6, "size": 1, "latents": [2]}
    assert first_difference(row_type, [small | stored], [small]) is not None


def test_a_batch_of_closed_forms_is_right_on_two_threads():
    torch.manual_seed(0)
    W_enc, W_dec = torch.randn(2, 200, 16) / 30
    b_enc, zeros = torch.rand(200) + 1, torch.zeros(16)
    sae = Sae(activation="relu", W_enc=W_enc, W_dec=W_dec, b_enc=b_enc, b_dec=zeros, shift=zeros)
    torch.set_num_threads(2)
    try:
        all_reasons = affine_reasons(sae, ActiveSets.of(torch.arange(200).repeat(6, 1)), torch.zeros(6, 16))
    finally:
        torch.set_num_threads(1)
    fixed_point = b_enc @ W_dec @ (torch.eye(16) - W_enc.T @ W_dec).inverse()
    assert [reasons.closed_form_norm for reasons in all_reasons] == pytest.approx([float(fixed_point.norm())] * 6, 1e-4)


def test_a_flooded_code_is_decoded_as_a_sparse_one_is(monkeypatch):
    torch.manual_seed(0)
    W_enc, W_dec = torch.randn(2, 50, 8)
    sae = Sae(
        activation="relu", W_enc=W_enc, W_dec=W_dec, b_enc=torch.randn(50), b_dec=torch.ones(8), shift=torch.zeros(8)
    )
    z = torch.randn(5, 8)
    monkeypatch.setattr("fpray.families.sae.autoencoder.ALWAYS_SPARSE", 1)
    torch.testing.assert_close(sae(z).reconstruction, (z @ W_enc.T + sae.b_enc).relu() @ W_dec + 1)


@pytest.mark.slow
def test_a_run_whose_shard_ran_out_of_memory_verifies(ray_cluster, tmp_path):
    tiny().save_pretrained(tmp_path / "lm")
    tokenizer().save_pretrained(tmp_path / "lm")
    code = CRAMPED.format(flag=str(tmp_path / "cramped"))
    (tmp_path / "mine.py").write_text(code)
    job = {
        "kind": "sae",
        "data": {"source": str(DEMO / "questions.csv"), "limit": 7},
        "model": {"source": "lm"},
        "explainer": {"source": "mine.py:build", "module": "layers.1", "min_explained_variance": "any"},
        "max_steps": 3,
        "evaluation": {"texts": 0},
    }
    (tmp_path / "cramped").touch()
    run = fpray.run(saved(job, tmp_path), tmp_path / "run")
    (tmp_path / "cramped").unlink()
    changes = run.sql("SELECT round(first_change, 2) FROM traces ORDER BY input_id").fetchall()
    assert changes == [(0.55,)] * 3 + [(0.6,)] * 4
    assert command("verify", tmp_path / "run").code == 0
