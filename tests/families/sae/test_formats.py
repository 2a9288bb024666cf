"""Each format against its own library."""

import json
import os

import pytest
import torch
from language import WIDTH, save_sparsify
from safetensors.torch import load_file, save_file

import fpray
from fpray.families.sae.autoencoder import Foreign
from fpray.families.sae.formats import Config

os.environ["SPARSIFY_DISABLE_TRITON"] = "1"
import sae_lens
import sparsify

Z = torch.randn(20, WIDTH, generator=torch.Generator().manual_seed(0)) * 3 + 1


def scrambled(sae):
    torch.manual_seed(0)
    for parameter in sae.parameters():
        parameter.data = torch.randn(parameter.shape) / 2
    return sae.requires_grad_(False)


def ours(folder):
    return Config.read(folder / "cfg.json").load(folder).to("cpu")


def assert_same(found, reconstruction, code):
    torch.testing.assert_close(found.reconstruction, reconstruction, rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(
        torch.zeros_like(code).scatter(1, found.latents, found.values), code, rtol=1e-4, atol=1e-4
    )
    assert 0 < code.count_nonzero() < code.numel()


@pytest.mark.parametrize(
    "config", [{"k": 8}, {"k": 60, "num_latents": 70}, {"k": 8, "activation": "groupmax"}], ids=str
)
def test_sparsify(tmp_path, config):
    theirs = scrambled(sparsify.Sae(WIDTH, sparsify.SaeConfig(expansion_factor=2, **config)))
    theirs.save_to_disk(tmp_path)
    output = theirs(Z)
    code = torch.zeros(len(Z), theirs.num_latents).scatter(1, output.latent_indices, output.latent_acts)
    assert_same(ours(tmp_path)(Z), output.sae_out, code)
    assert_same(Foreign(theirs)(Z), output.sae_out, code)


def saelens(architecture, **config):
    settings = getattr(sae_lens, f"{architecture}SAEConfig")(d_in=WIDTH, d_sae=80, **config)
    return scrambled(getattr(sae_lens, f"{architecture}SAE")(settings))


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
    assert_same(ours(tmp_path)(Z), theirs(Z), theirs.encode(Z))
    assert_same(Foreign(theirs)(Z), theirs(Z), theirs.encode(Z))
    if config.get("normalize_activations") is None:
        centred = Z - Z.mean(1, keepdim=True)
        assert_same(ours(tmp_path).centering()(Z), theirs(centred), theirs.encode(centred))


def test_an_old_saelens_file(tmp_path):
    saelens("Standard").save_model(tmp_path)
    old = {"d_in": WIDTH, "d_sae": 80, "dtype": "torch.float32", "hook_point": "blocks.8.hook_resid_pre", "lr": 0.1}
    (tmp_path / "cfg.json").write_text(
        json.dumps(old | {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 5}})
    )
    theirs, config = sae_lens.SAE.load_from_disk(tmp_path), Config.read(tmp_path / "cfg.json")
    assert_same(ours(tmp_path)(Z), theirs(Z).detach(), theirs.encode(Z).detach())
    assert (config.module("h"), config.training["prepend_bos"]) == ("h.7", True)
    assert config.expects_centering("gpt2") and not config.expects_centering("llama")


def test_what_would_change_the_maths_is_refused(tmp_path):
    def refused(cause):
        with pytest.raises(fpray.JobError, match=cause):
            ours(tmp_path)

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
    sae_lens.Transcoder(
        sae_lens.TranscoderConfig(d_in=WIDTH, d_sae=8, d_out=WIDTH, apply_b_dec_to_input=False)
    ).save_model(tmp_path)
    refused("transcoder")
    saelens("Standard", normalize_activations="expected_average_only_in").save_model(tmp_path)
    refused("expected_average_only_in")
