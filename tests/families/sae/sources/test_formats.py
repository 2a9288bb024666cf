"""Each format against its own library."""

import json
import os

import numpy as np
import pytest
import torch
from language import WIDTH, loaded, saelens, save_sparsify, scrambled
from safetensors.torch import load_file, save_file

import fpray
from fpray.families.sae.autoencoder import Foreign, Sae
from fpray.families.sae.sources.saelens_objects import as_autoencoder
from fpray.families.sae.sources.sparsify import from_object

os.environ["SPARSIFY_DISABLE_TRITON"] = "1"
import sae_lens
import sparsify

Z = torch.randn(20, WIDTH, generator=torch.Generator().manual_seed(0)) * 3 + 1


def assert_same(result, reconstruction, code):
    torch.testing.assert_close(result.reconstruction, reconstruction, rtol=1e-4, atol=1e-3)
    dense_code = torch.zeros_like(code).scatter(1, result.latents, result.values)
    torch.testing.assert_close(dense_code, code, rtol=1e-4, atol=1e-4)
    assert 0 < code.count_nonzero() < code.numel()


@pytest.mark.parametrize(
    "config", [{"k": 8}, {"k": 60, "num_latents": 70}, {"k": 8, "activation": "groupmax"}], ids=str
)
def test_sparsify(tmp_path, config):
    theirs = scrambled(sparsify.Sae(WIDTH, sparsify.SaeConfig(expansion_factor=2, **config)))
    theirs.save_to_disk(tmp_path)
    output = theirs(Z)
    code = torch.zeros(len(Z), theirs.num_latents).scatter(1, output.latent_indices, output.latent_acts)
    assert_same(loaded(tmp_path)(Z), output.sae_out, code)
    assert_same(Foreign(theirs)(Z), output.sae_out, code)
    assert_same(from_object(theirs)[1](Z), output.sae_out, code)


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("Standard", {}),
        ("Standard", {"apply_b_dec_to_input": False, "normalize_activations": "constant_norm_rescale"}),
        ("TopK", {"k": 9}),
        ("TopK", {"k": 9, "rescale_acts_by_decoder_norm": True}),
        ("TopK", {"k": 9, "normalize_activations": "layer_norm"}),
        ("JumpReLU", {}),
        ("Gated", {}),
    ],
    ids=str,
)
def test_saelens(tmp_path, architecture, config):
    theirs = saelens(architecture, **config)
    theirs.save_model(tmp_path)
    assert_same(loaded(tmp_path)(Z), theirs(Z), theirs.encode(Z))
    assert_same(Foreign(theirs)(Z), theirs(Z), theirs.encode(Z))
    assert isinstance(loaded(tmp_path), Sae)
    if config.get("normalize_activations") != "layer_norm":
        centred = Z - Z.mean(1, keepdim=True)
        assert_same(loaded(tmp_path).centering()(Z), theirs(centred), theirs.encode(centred))


def test_an_old_saelens_file(tmp_path):
    saelens("Standard").save_model(tmp_path)
    old = {"d_in": WIDTH, "d_sae": 80, "dtype": "torch.float32", "hook_point": "blocks.8.hook_resid_pre", "lr": 0.1}
    old |= {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 5}}
    (tmp_path / "cfg.json").write_text(json.dumps(old))
    theirs = sae_lens.SAE.load_from_disk(tmp_path)
    assert_same(loaded(tmp_path)(Z), theirs(Z).detach(), theirs.encode(Z).detach())


def test_an_architecture_that_fpray_lacks_runs_as_saelens_has_it(tmp_path):
    theirs = saelens("AbsTopK", k=5)
    theirs.save_model(tmp_path)
    assert_same(loaded(tmp_path)(Z), theirs(Z), theirs.encode(Z))
    assert (theirs.encode(Z) < 0).any()


def test_an_object_that_was_tampered_with_keeps_its_own_maths():
    theirs = saelens("Standard")
    theirs.activation_fn = torch.nn.Softshrink()
    assert_same(as_autoencoder(theirs)(Z), theirs(Z), theirs.encode(Z))


def test_gemma_scopes_layout(tmp_path):
    theirs = saelens("JumpReLU", apply_b_dec_to_input=False)
    np.savez(tmp_path / "params.npz", **theirs.state_dict())
    assert_same(loaded(tmp_path, module="layers.1")(Z), theirs(Z), theirs.encode(Z))
    with pytest.raises(fpray.JobError, match=r"params\.npz needs `explainer\.module`"):
        loaded(tmp_path)
    np.savez(tmp_path / "params.npz", **theirs.state_dict() | {"threshold": np.array([print])})
    with pytest.raises(fpray.JobError, match="Object arrays cannot be loaded"):
        loaded(tmp_path, module="layers.1")


def test_what_would_change_the_maths_is_refused(tmp_path):
    def refused(cause):
        with pytest.raises(fpray.JobError, match=cause):
            loaded(tmp_path)

    sparsify.Sae(WIDTH, sparsify.SaeConfig(transcode=True)).save_to_disk(tmp_path)
    refused("transcoder")
    sparsify.Sae(WIDTH, sparsify.SaeConfig(skip_connection=True)).save_to_disk(tmp_path)
    refused("`skip_connection: true`")
    save_sparsify(tmp_path, temperature=2)
    refused("`temperature: 2`")
    save_sparsify(tmp_path, expansion_factor=3)
    refused(r"no `encoder.weight` of shape \[96, 32\]")
    save_sparsify(tmp_path)
    save_file(load_file(tmp_path / "sae.safetensors") | {"gain": torch.ones(1)}, tmp_path / "other")
    (tmp_path / "other").replace(tmp_path / "sae.safetensors")
    refused("`gain` that fpray would leave unused")
    transcoding = sae_lens.TranscoderConfig(d_in=WIDTH, d_sae=8, d_out=WIDTH, apply_b_dec_to_input=False)
    sae_lens.Transcoder(transcoding).save_model(tmp_path)
    refused("transcoder")
    saelens("Standard", normalize_activations="expected_average_only_in").save_model(tmp_path)
    refused("expected_average_only_in")
