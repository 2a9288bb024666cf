"""Every step's log-probabilities against a forward hook on one prompt at a time."""

import pytest
import torch
from language import PROMPTS, Linear, hooked_pass, logits_by_reading, tiny, tokenizer
from support import assert_same_tables
from transformers import AutoModelForCausalLM, LlamaConfig

import fpray
from fpray.models.language import backends
from fpray.models.language.anatomy import find_module
from fpray.models.language.loading import pin
from fpray.models.language.model import LanguageModel, load
from fpray.models.language.packed_patching import PackedPatcher, fastest_patcher
from fpray.models.language.settings import CausalModel
from fpray.models.language.sites import find_site


def assert_matches(lm, name, position=-1, tolerance=1e-3, states=(3, 1, 4, 2, 2), stock=None):
    stock = stock or lm.net
    patcher = fastest_patcher(lm, find_site(lm.net, name, "hookpoint"), position)
    module = find_module(stock, name, "hookpoint")
    prompts = [lm.encode(prompt) for prompt in PROMPTS]
    readings = patcher.read(prompts, position)
    generator = torch.Generator().manual_seed(0)
    paths = [
        r.z + torch.linspace(0, 1, n)[:, None] * r.z.std() * torch.randn(n, len(r.z), generator=generator)
        for r, n in zip(readings, states, strict=True)
    ]
    found = logits_by_reading(patcher, readings, paths)
    for tokens, reading, path, logits in zip(prompts, readings, paths, found, strict=True):
        unpatched, z = hooked_pass(stock, module, tokens, position)
        torch.testing.assert_close(reading.z, z, rtol=1e-3, atol=1e-4 * z.abs().max())
        expected = torch.stack([unpatched, *(hooked_pass(stock, module, tokens, position, s)[0] for s in path[1:])])
        torch.testing.assert_close(logits.log_softmax(1), expected, rtol=0, atol=tolerance)
    assert (expected[1] - expected[0]).abs().max() > 2 * tolerance
    return patcher


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "hookpoint", "tolerance"),
    [
        ("HuggingFaceTB/SmolLM2-135M", "layers.22", 1e-3),
        ("distilbert/distilgpt2", "h.3", 1e-3),
        ("EleutherAI/pythia-70m", "layers.3", 1e-2),
    ],
)
def test_real_models_of_the_three_architectures(name, hookpoint, tolerance):
    lm = load(pin(CausalModel(source=f"hf:{name}"), None), "float32", "cpu")
    stock = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    patcher = assert_matches(lm, hookpoint, tolerance=tolerance, stock=stock)
    assert isinstance(patcher, PackedPatcher)


@pytest.mark.parametrize(
    ("model_type", "changes", "hookpoint", "packed"),
    [
        ("llama", {}, "model.layers.2", True),
        ("llama", {"attention": "eager"}, "layers.0.mlp", True),
        ("llama", {}, "layers.1.self_attn", True),
        ("llama", {}, "embed_tokens", True),
        ("llama", {}, "norm", True),
        ("gpt2", {"attention": "eager"}, "h.0", True),
        ("gpt_neox", {}, "layers.1.mlp", True),
        ("qwen2", {}, "layers.1", True),
        ("qwen3", {}, "layers.1", True),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}, "layers.1", True),
        ("gemma3_text", {"sliding_window": 8}, "layers.0", True),
        ("mistral", {"sliding_window": 8}, "layers.0", True),
        ("gemma2", {"sliding_window": 8, "final_logit_softcapping": 2.0, "attention": "eager"}, "layers.0", True),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, "layers.0", False),
        ("bloom", {"attention": "eager"}, "h.1", False),
        ("mamba", {"attention": "eager"}, "layers.1", False),
    ],
    ids=str,
)
def test_any_architecture_and_module_is_exact_by_one_way_or_the_other(model_type, changes, hookpoint, packed):
    patcher = assert_matches(LanguageModel(tiny(model_type, **changes), tokenizer()), hookpoint)
    assert isinstance(patcher, PackedPatcher) == packed


def test_a_packed_pass_that_is_wrong_is_caught_and_the_logits_stay_right(monkeypatch):
    def sees_everything(positions, first_state, dtype):
        return torch.zeros(len(positions), 1, positions.shape[1], positions.shape[1], dtype=dtype)

    monkeypatch.setattr("fpray.models.language.packed_patching._attention_mask", sees_everything)
    patcher = assert_matches(LanguageModel(tiny(), tokenizer()), "layers.0")
    assert not isinstance(patcher, PackedPatcher)


def test_another_position_and_paths_longer_than_a_row():
    assert_matches(LanguageModel(tiny(), tokenizer()), "layers.0", position=0)
    assert_matches(LanguageModel(tiny("gpt2"), tokenizer()), "h.0", states=(300, 1, 129, 2, 2))


def test_prompts_that_do_not_fit_into_memory_together_are_traced_in_halves():
    def greedy(_, inputs):
        sizes.append(len(inputs[0]))
        if len(inputs[0]) > 3:
            torch.empty(1 << 50)

    net, sizes = tiny(), []
    model, explainer = (net, tokenizer(), Linear(torch.eye(32) / 2)), {"hookpoint": "layers.1"}
    settings = {"kind": "sae", "max_steps": 3, "evaluation": {"texts": 0}}
    whole = fpray.trace(model, PROMPTS, explainer, **settings)
    net.model.embed_tokens.register_forward_pre_hook(greedy)
    assert_same_tables(fpray.trace(model, PROMPTS, explainer, **settings), whole)
    assert max(sizes) == 5


def test_the_columns_of_a_trace_restate_the_hooked_passes():
    net, W, prompt = tiny(), 1.8 * torch.eye(32).roll(1, 0), PROMPTS[1]
    explainer = {"hookpoint": "layers.1", "min_explained_variance": "any"}
    properties = [{"name": "kl-below", "bound": 2}, "answer-in-top-k"]
    traced = fpray.trace(
        (net, tokenizer(), Linear(W)), [prompt], explainer, labels=[" v"], kind="sae", properties=properties
    )
    tokens, module = tokenizer()(prompt)["input_ids"], net.model.layers[1]
    z, steps = hooked_pass(net, module, tokens)[1], traced.steps.to_pylist()
    log_p = [hooked_pass(net, module, tokens, state=z @ W.matrix_power(k))[0] for k in range(len(steps))]
    assert len(steps) == 13  # 1.8^12 is the first power above 1,000.
    for k, (step, own) in enumerate(zip(steps, log_p, strict=True)):
        kl, kl_final = (torch.kl_div(own, log_p[i], log_target=True).sum().item() for i in (0, -1))
        rank = 1 + min(own.argsort(descending=True).tolist().index(ord(letter) - 32) for letter in "vV")
        assert (step["kl"], step["kl_final"]) == pytest.approx((kl, kl_final), abs=1e-4)
        assert step["top_probabilities"] == pytest.approx(own.exp().topk(5).values.tolist(), abs=1e-5)
        assert step["top_tokens"] == tokenizer().convert_ids_to_tokens(own.topk(5).indices)
        assert (step["answer_rank"], step["norm"]) == (rank, pytest.approx(z.norm().item() * 1.8**k, rel=1e-4))
        is_same_token = own.argmax() == log_p[0].argmax()
        assert (step["holds_kl_below"], step["holds"]) == (kl < 2, kl < 2 and rank <= 5 and is_same_token)


@pytest.mark.parametrize("gain", [1e15, 1e30])
def test_an_overflow_is_no_prediction_and_harms_no_other_step(gain):
    explainer = {"hookpoint": "layers.1", "min_explained_variance": "any"}
    traced = fpray.trace((tiny(), tokenizer(), Linear(gain * torch.eye(32))), PROMPTS, explainer, kind="sae")
    steps = traced.sql("SELECT norm < 1e19, prediction IS NOT NULL, kl IS NOT NULL, holds FROM steps").fetchall()
    assert all(usable == predicted == scored >= holds for usable, predicted, scored, holds in steps)
    assert traced.sql("SELECT DISTINCT outcome, final_prediction FROM traces").fetchall() == [("diverged", None)]


@pytest.mark.parametrize("position", [-1, 0])
def test_in_bfloat16_logits_do_not_tie_and_rank_one_is_the_top_token(position):
    net = tiny().to(torch.bfloat16)
    # All logits are nearly the same large number, which bfloat16 can't tell apart.
    net.lm_head.weight.data = net.lm_head.weight.data / 10
    net.lm_head.bias = torch.nn.Parameter(torch.full((96,), 100.0, dtype=torch.bfloat16))
    explainer = {"hookpoint": "layers.1", "position": position}
    answers = list("abcdefghijklmnopqrstuvwxyz")
    traced = fpray.trace((net, tokenizer(), Linear(torch.eye(32))), ["Hi"] * 26, explainer, labels=answers, kind="sae")
    steps = traced.steps.to_pylist()
    assert len(set(steps[0]["top_probabilities"])) == 5 and len({step["answer_rank"] for step in steps}) > 20
    assert all(
        (step["answer_rank"] == 1) == (step["token"].lower() == a) for step, a in zip(steps, answers, strict=True)
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_job_for_gpus_gets_the_checkpoints_own_dtype_and_one_for_cpus_float32(tmp_path, dtype):
    tiny().to(getattr(torch, dtype)).save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    on_gpu, on_cpu = (backends.pin(CausalModel(source="."), tmp_path, gpus) for gpus in (0.5, 0))
    assert (on_gpu.settings.dtype, on_cpu.settings.dtype) == (dtype, "float32")
    assert on_gpu.loader(1)("cpu").dtype == getattr(torch, dtype)


def test_a_job_that_does_not_say_is_for_gpus_if_its_model_is_large(tmp_path):
    dtypes = []
    for blocks in (1, 32):
        LlamaConfig(num_hidden_layers=blocks, dtype="bfloat16").save_pretrained(tmp_path)
        dtypes.append(backends.pin(CausalModel(source="."), tmp_path, None).dtype)
    assert dtypes == ["float32", "bfloat16"]


def test_in_float16_a_state_beyond_its_range_is_no_prediction():
    explainer = {"hookpoint": "layers.1", "min_explained_variance": "any"}
    traced = fpray.trace((tiny().half(), tokenizer(), Linear(900 * torch.eye(32))), PROMPTS, explainer, kind="sae")
    steps = traced.sql("SELECT DISTINCT step, prediction IS NOT NULL FROM steps ORDER BY step").fetchall()
    assert steps == [(0, True), (1, True), (2, False)]
    assert traced.sql("SELECT dtype FROM experiments").fetchall() == [("float16",)]
