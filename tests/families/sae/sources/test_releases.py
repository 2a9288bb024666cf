"""A small SAE in the layout of each of the registry's loaders, from a hub on loopback, against SAELens itself."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest
import releases
import sae_lens
import torch
from language import PROMPTS, WIDTH, saelens, tiny, tokenizer
from safetensors.torch import save_file

import fpray
from fpray.families.sae.sources.saelens import in_release, registry

LATENTS = 64
SMALL = {"d_in": WIDTH, "d_sae": LATENTS}
Z = 3 * torch.randn(20, WIDTH, generator=torch.Generator().manual_seed(0))


def weights(encoder="W_enc", b_enc="b_enc", decoder="W_dec", b_dec="b_dec", as_linear=False, threshold=None):
    torch.manual_seed(0)
    W_enc, W_dec = torch.randn(WIDTH, LATENTS) / 4, torch.randn(LATENTS, WIDTH) / 4
    if as_linear:
        W_enc, W_dec = W_enc.T.contiguous(), W_dec.T.contiguous()
    tensors = {encoder: W_enc, b_enc: torch.randn(LATENTS), decoder: W_dec, b_dec: torch.randn(WIDTH)}
    return tensors | ({threshold: torch.rand(LATENTS)} if threshold else {})


def linear_weights(b_dec="decoder.bias", threshold=None):
    return weights("encoder.weight", "encoder.bias", "decoder.weight", b_dec, as_linear=True, threshold=threshold)


def own_layout(hook, **changes):
    config = SMALL | {"dtype": "torch.float32", "hook_point": hook} | changes
    return {"/cfg.json": config, "/sae_weights.safetensors": weights()}


def dictionary_learning(dict_class, tensors):
    trainer = {"layer": 1, "dict_class": dict_class, "k": 7, "activation_dim": WIDTH, "dict_size": LATENTS}
    config = {"trainer": trainer | {"lm_name": "EleutherAI/pythia-70m-deduped"}, "buffer": {"ctx_len": 128}}
    return {"/config.json": config, "/ae.pt": tensors}


def befond():
    model = {"input_dim": WIDTH, "num_latents": LATENTS, "inference_integrator": "etd1"}
    tensors = {"decoder": weights()["W_enc"], "log_variance": torch.zeros(WIDTH), "prior_logits": -torch.ones(LATENTS)}
    whitening = {"mean": np.ones(WIDTH), "whitener": np.eye(WIDTH) / 2, "dewhitener": 2 * np.eye(WIDTH)}
    files = {"": tensors, "/../../config.json": {"model": model, "evaluation": {"steps": 3}}}
    return files | {f"/../../normalization/{name}.npy": array for name, array in whitening.items()}


SCOPE = {"d_model": WIDTH, "hook_point_in": "blocks.1.hook_resid_post"}
SCOPE_NORMS = {"d_sae": LATENTS, "jump_relu_threshold": 0.3, "dataset_average_activation_norm": {"in": 4.0}}
LAYOUTS = {
    "mistral-7b-res-wg": own_layout("blocks.1.hook_resid_pre"),
    "gpt2-small-mlp-tm": own_layout("blocks.0.hook_mlp_out", normalize_activations=True),
    "gpt2-small-hook-z-kk": {
        "": weights(),
        "_cfg.json": {"act_size": WIDTH, "dict_size": LATENTS, "act_name": "blocks.0.attn.hook_z"},
    },
    "gemma-scope-2b-pt-mlp": {"/params.npz": weights(threshold="threshold")},
    "gemma-scope-2-1b-pt-att-all": {"/params.safetensors": weights("w_enc", decoder="w_dec", threshold="threshold")},
    "llama_scope_lxr_8x": {
        "/hyperparams.json": SCOPE | SCOPE_NORMS,
        "/checkpoints/final.safetensors": linear_weights(),
    },
    "llama_scope_r1_distill": {
        "/config.json": SCOPE | {"expansion_factor": 2},
        "/sae_weights.safetensors": linear_weights(threshold="log_jumprelu_threshold"),
    },
    "sae_bench_pythia70m_sweep_topk_ctx128_0730": dictionary_learning("AutoEncoderTopK", linear_weights("b_dec")),
    "deepseek-r1-distill-llama-8b-qresearch": {"": linear_weights()},
    "qwen-scope-3-1.7b-base-w32k-l50": {"": weights(as_linear=True)},
    "goodfire-llama-3.1-8b-instruct": {
        "": weights(*(f"{part}_linear.{kind}" for part in ("encoder", "decoder") for kind in ("weight", "bias")), True)
    },
    "gemma-2-2b-res-befond-50m": befond(),
}
"""Real releases, each with files by what follows its first SAE's path."""


@pytest.fixture
def publish(hub, monkeypatch):
    """Puts a release's first SAE on the hub. Some loaders have their sizes built in, which the registry can correct."""

    def publish(name, files=None):
        release = registry()[name]
        overrides = release.config_overrides or {}
        monkeypatch.setitem(registry(), name, replace(release, config_overrides=overrides | SMALL))
        hub.main = overrides.get("revision", hub.main)
        sae_id, path = next(iter(release.saes_map.items()))
        for ending, content in (files or LAYOUTS[name]).items():
            start = path.removesuffix(".pt") if ending.startswith("_") else path
            write(hub.folder(release.repo_id), os.path.normpath(start + ending), content)
        return sae_id

    return publish


def write(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    match path.suffix:
        case ".json":
            path.write_text(json.dumps(content))
        case ".safetensors":
            save_file(content, path)
        case ".npz":
            np.savez(path, **content)
        case ".npy":
            np.save(path, content)
        case _:
            torch.save(content, path)


def test_every_loader_that_the_count_relies_on_has_a_layout_here():
    loading = [release for release in registry().values() if releases.standing(release) == releases.LOADS]
    assert {releases.loader_of(release) for release in loading} <= {
        releases.loader_of(registry()[name]) for name in LAYOUTS
    }
    assert len(loading) >= 130


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_release_gives_saelenss_own_reconstruction(hub, publish, name):
    sae_id = publish(name)
    found = in_release(name, sae_id, None)
    assert all(file.endswith(".json") for file in hub.fetched), "Weights are for the workers."

    ours = found.load().to("cpu")(Z)
    theirs = sae_lens.SAE.from_pretrained(name, sae_id).requires_grad_(False)
    z = Z.view(len(Z), 4, -1) if theirs.hook_z_reshaping_mode else Z
    torch.testing.assert_close(ours.reconstruction, theirs(z).view_as(Z), rtol=1e-4, atol=1e-3)
    assert torch.equal(ours.values.count_nonzero(1), theirs.encode(z).count_nonzero(1)) and ours.values.any()


def test_the_worker_loads_the_commit_that_the_driver_pinned(hub, publish):
    name = "qwen-scope-3-1.7b-base-w32k-l50"
    found = in_release(name, publish(name), None)
    hub.main = "b" * 40
    later = in_release(name, publish(name, {"": weights(as_linear=True) | {"b_dec": torch.zeros(WIDTH)}}), None)
    assert found.load().b_dec.any() and not later.load().b_dec.any() and later.digest != found.digest


class Running:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickle_runs_no_code_whatever_the_environment_says(publish, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    name = "qwen-scope-3-1.7b-base-w32k-l50"
    found = in_release(name, publish(name, {"": weights(as_linear=True) | {"x": Running(tmp_path / "ran")}}), None)
    with pytest.raises(fpray.JobError, match="Weights only load failed"):
        found.load()
    assert not (tmp_path / "ran").exists()


def tables(model, explainer):
    settings = explainer | {"min_explained_variance": "any"}
    traced = fpray.trace(model, PROMPTS, settings, kind="sae", max_steps=4, evaluation={"steps": 2})
    return [traced.sql(f"SELECT * EXCLUDE (experiment) FROM {name}").fetchall() for name in ("traces", "steps")], traced


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "model_type", "settled"),
    [
        ("gpt2-small-mlp-tm", "gpt2", ("h.0.mlp", True, True)),
        ("mistral-7b-res-wg", "mistral", ("layers.0", True, False)),
        ("gemma-scope-2-1b-pt-att-all", "gemma3_text", ("layers.0.self_attn.o_proj.input", True, False)),
    ],
)
def test_one_sae_gives_one_result_as_a_release_a_folder_and_an_object(publish, tmp_path, name, model_type, settled):
    sae_id = publish(name)
    held = sae_lens.SAE.from_pretrained(name, sae_id)
    held.save_model(tmp_path / "saved")
    model = (tiny(model_type), tokenizer())

    expected, traced = tables(model, {"source": f"saelens:{name}", "hookpoint": sae_id})
    assert tables(model, {"source": tmp_path / "saved"})[0] == expected
    assert tables((*model, held), {})[0] == expected
    if name in LAYOUTS and not registry()[name].conversion_func:
        on_hub = {"source": f"hf:{registry()[name].repo_id}", "hookpoint": registry()[name].saes_map[sae_id]}
        assert tables(model, on_hub)[0] == expected

    explainer = json.loads(traced.sql("SELECT settings->'explainer' FROM experiments").fetchall()[0][0])
    assert (explainer["module"], explainer["prepend_bos"], explainer["center"]) == settled
    has_theory = name != "mistral-7b-res-wg"  # It normalizes its input.
    assert traced.sql("SELECT bool_and(spectral_radius IS NOT NULL) FROM traces").fetchall() == [(has_theory,)]


def job_on_the_hub(hub, tmp_path, model, model_type="llama", **explainer):
    tiny(model_type).save_pretrained(hub.folder(model))
    tokenizer().save_pretrained(hub.folder(model))
    (tmp_path / "prompts.txt").write_text("Hi\n")
    data = {"source": str(tmp_path / "prompts.txt")}
    explainer["min_explained_variance"] = "any"
    return {"kind": "sae", "data": data, "model": {"source": f"hf:{model}"}, "explainer": explainer}


def test_an_sae_for_another_model_is_refused(hub, publish, tmp_path):
    release = {"source": "saelens:llama_scope_lxr_8x", "hookpoint": publish("llama_scope_lxr_8x")}
    assert fpray.check(job_on_the_hub(hub, tmp_path, "a-mirror/Meta-Llama-3.1-8B", **release))
    other = job_on_the_hub(hub, tmp_path, "meta-llama/Llama-3.1-8B-Instruct", **release)
    with pytest.raises(fpray.JobError, match=r"made for meta-llama/Llama-3\.1-8B, and .*allow_other_model"):
        fpray.check(other)
    assert fpray.check(other, set={"explainer.allow_other_model": True})


def test_a_model_that_has_no_name_gets_a_note():
    sae = saelens("Standard", {"model_name": "gpt2-small", "hook_name": "blocks.1.hook_resid_post"})
    _, traced = tables((tiny(), tokenizer(), sae), {})
    assert "The SAE was made for gpt2." in traced.sql("summary").select("conclusion").fetchall()[0][0]


TRANSCODER = {"/params.safetensors": weights("w_enc", decoder="w_dec", threshold="threshold")}
TEMPORAL = (
    "llm: {dimin: 32}\ndata: {dtype: float32}\nsae: {exp_factor: 2, n_heads: 1, n_attn_layers: 1, "
    "bottleneck_factor: 1, sae_diff_type: relu, kval_topk: 4, tied_weights: true, scaling_factor: 1}"
)


@pytest.mark.parametrize(
    ("name", "files", "cause"),
    [
        ("gemma-scope-2-1b-pt-transcoders-all", TRANSCODER, "is a transcoder"),
        ("gemma-scope-2b-pt-transcoders", {"/params.npz": weights()}, "is a transcoder"),
        ("temporal-sae-gemma-2-2b", {"/other.json": {}}, "is a temporal SAE"),
        ("gpt2-small-hook-z-kk", None, "had taken their biases out"),
        ("gpt2-small-res-jb", own_layout("blocks.0.hook_resid_pre", normalize_activations=True), "lack that scale"),
    ],
)
def test_check_names_what_cannot_be_iterated(hub, publish, tmp_path, name, files, cause):
    sae_id = publish(name, files)
    release = registry()[name]
    if release.conversion_func == "temporal":
        (hub.folder(release.repo_id, release.saes_map[sae_id]) / "conf.yaml").write_text(TEMPORAL)
    with pytest.raises(fpray.JobError, match=cause):
        fpray.check(job_on_the_hub(hub, tmp_path, "a/gpt2", "gpt2", source=f"saelens:{name}", hookpoint=sae_id))


def test_a_misspelt_release_or_id_gets_the_nearest():
    with pytest.raises(fpray.JobError, match="Did you mean `gpt2-small-res-jb`"):
        in_release("gpt2-small-res-jp", None, None)
    with pytest.raises(fpray.JobError, match=r"Did you mean `blocks\.8\.hook_resid_pre`"):
        in_release("gpt2-small-res-jb", "blocks.8.resid_pre", None)


def test_gemma_scopes_layout_on_the_hub_is_fetched_by_the_worker_alone(hub, tmp_path):
    from fpray.job.experiment import plan_run
    from fpray.job.file import load

    np.savez(hub.folder("a/scope", "layer_1/l0_7") / "params.npz", **weights(threshold="threshold"))
    job = job_on_the_hub(hub, tmp_path, "a/model", source="hf:a/scope", hookpoint="layer_1/l0_7", module="layers.1")
    plan_run(load(job, None))
    assert not any(file.endswith((".npz", ".safetensors")) for file in hub.fetched)
    assert fpray.check(job) and "layer_1/l0_7/params.npz" in hub.fetched
