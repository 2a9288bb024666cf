"""TransformerLens's hooks, and its centring, against TransformerLens itself."""

import json

import pytest
import sae_lens
import torch
from language import PROMPTS, WIDTH, saelens, scrambled, tiny, tokenizer
from transformer_lens.model_bridge import TransformerBridge

import fpray
from fpray.families.sae.sources.found import Origin
from fpray.families.sae.sources.hooks import site_name
from fpray.models.language import backends
from fpray.models.language.model import LanguageModel

PLACES = ["hook_resid_pre", "hook_resid_mid", "hook_resid_post", "hook_attn_out", "hook_mlp_out"]
PLACES += ["attn.hook_z", "mlp.hook_in", "mlp.hook_post"]
HOOKS = ["hook_embed", "blocks.0.hook_resid_pre", *(f"blocks.1.{place}" for place in PLACES)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model_type", ["gpt2", "gpt_neox", "llama", "gemma2", "gemma3_text"])
def test_reading_and_patching_at_each_hook(tmp_path, model_type):
    net = tiny(model_type, attention="eager")
    net.save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    bridge = TransformerBridge.boot_transformers(str(tmp_path), device="cpu")
    tokens = tokenizer()(PROMPTS[1])["input_ids"]
    _, cache = bridge.run_with_cache(torch.tensor([tokens]))

    def reverse_the_last(activations, hook):
        activations = activations.clone()
        activations[0, -1] *= -1
        return activations

    has_no_middle = model_type == "gpt_neox"  # Its attention and its MLP run side by side.
    for hook in HOOKS:
        if has_no_middle and hook.endswith("mid"):
            continue
        patcher = backends.patcher(LanguageModel(net, tokenizer()), site_name(Origin(hook=hook), net), -1)
        (reading,) = patcher.read([tokens], -1)
        torch.testing.assert_close(reading.z, cache[hook][0, -1].flatten(), rtol=1e-3, atol=1e-4, msg=hook)
        if hook.endswith("mid"):  # There TransformerLens patches the norm's input, and not the stream.
            block_input = cache["blocks.1.hook_resid_pre"][0, -1]
            state, hook = 2 * block_input - reading.z, "blocks.1.hook_attn_out"
        else:
            state = -reading.z
        (logits,) = patcher.logits([reading], [state[None]])
        expected = bridge.run_with_hooks(torch.tensor([tokens]), fwd_hooks=[(hook, reverse_the_last)])[0, -1]
        torch.testing.assert_close(logits[0], expected.detach(), rtol=1e-3, atol=1e-3, msg=hook)


@pytest.mark.parametrize(
    ("model_type", "name", "cause"),
    [
        ("llama", "layers.1.mlp.stream", "goes after the attention"),
        ("gpt_neox", "layers.1.attention.stream", "side by side"),
    ],
)
def test_a_stream_that_the_model_lacks_is_refused(model_type, name, cause):
    with pytest.raises(fpray.JobError, match=cause):
        backends.patcher(LanguageModel(tiny(model_type), tokenizer()), name, -1)


def settled(model, **explainer):
    explainer["min_explained_variance"] = "any"
    traced = fpray.trace(model, ["Hi"], explainer, kind="sae", max_steps=1, evaluation={"texts": 0})
    return json.loads(traced.sql("SELECT settings->'explainer' FROM experiments").fetchall()[0][0])


def trained_by(version, **options):
    return {"sae_lens_version": version, "sae_lens_training_version": version, "model_from_pretrained_kwargs": options}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("model_type", "recorded", "centred"),
    [
        ("gpt2", trained_by("3.19.1"), True),
        ("gpt2", trained_by("3.19.2"), False),
        ("gpt2", trained_by("3.0.0", center_writing_weights=False), False),
        ("gptj", trained_by("5.0.0", center_writing_weights=True), True),
        ("llama", trained_by("5.0.0", center_writing_weights=True), False),
        ("llama", {}, False),
        ("gpt2", {}, None),
    ],
    ids=str,
)
def test_an_old_file_and_its_object_are_centred_as_in_training(tmp_path, model_type, recorded, centred):
    saelens("Standard").save_model(tmp_path)
    config = {"d_in": WIDTH, "d_sae": 80, "dtype": "torch.float32", "hook_point": "blocks.1.hook_resid_pre"}
    (tmp_path / "cfg.json").write_text(json.dumps(config | recorded))
    model = (tiny(model_type, attention="eager", rotary_dim=8), tokenizer())
    held = sae_lens.SAE.load_from_disk(tmp_path)
    held.save_model(tmp_path / "again")
    ways = [(model, {"source": tmp_path}), ((*model, held), {}), (model, {"source": tmp_path / "again"})]
    for its_model, explainer in ways:
        if centred is None:
            with pytest.raises(fpray.JobError, match=r"explainer\.center: the SAE doesn't say"):
                settled(its_model, **explainer)
            assert settled(its_model, center=True, **explainer)["center"]
        else:
            found = settled(its_model, **explainer)
            assert (found["center"], found["prepend_bos"]) == (centred, True)


def test_an_object_is_not_moved_to_another_layer_unasked():
    model = (tiny(), tokenizer(), saelens("Standard", {"hook_name": "blocks.1.hook_resid_post"}))
    assert settled(model, hookpoint="model.layers.1")["module"] == "layers.1"
    with pytest.raises(fpray.JobError, match=r"trained on `layers\.1`"):
        settled(model, hookpoint="layers.0")
    assert settled(model, module="layers.0")["module"] == "layers.0"


def test_a_batchtopk_in_training_gives_a_prompt_the_same_code_in_any_batch():
    sae = scrambled(sae_lens.BatchTopKTrainingSAE(sae_lens.BatchTopKTrainingSAEConfig(d_in=WIDTH, d_sae=80, k=4)))
    sae.topk_threshold.fill_(5)

    def first_latents(prompts):
        explainer = {"hookpoint": "layers.1", "min_explained_variance": "any"}
        traced = fpray.trace((tiny(), tokenizer(), sae), prompts, explainer, kind="sae", max_steps=1)
        return traced.sql("SELECT latents FROM steps WHERE input_id = 0 AND step = 1").fetchall()[0][0]

    assert first_latents(PROMPTS) == first_latents(PROMPTS[:1]) and len(first_latents(PROMPTS)) > 4
