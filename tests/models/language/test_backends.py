"""The contract of a back end, on both, against plain passes of transformers over one prompt at a time."""

from types import SimpleNamespace

import pytest
import torch
from language import PROMPTS, greedy, hooked_pass, logits_by_reading, needs_vllm, poisoning, save_chat, tiny, tokenizer

from fpray.models.language import backends, loading, vllm_engine
from fpray.models.language.model import load
from fpray.models.language.settings import CausalModel

CHUNK = 16
"""The most tokens in a pass of vLLM: most prompts here take several, and share them with others."""
LONG = "A prompt that is longer than several chunks and several blocks of the cache, and goes on for a while."
# In vLLM, Llama runs on the layers of transformers. Qwen3 has a model of its own with a split stream, GPT-2 without.
MODELS = {"llama": "layers.1", "qwen3": "layers.1", "gpt2": "h.0"}


@pytest.fixture(scope="module", params=["transformers", pytest.param("vllm", marks=needs_vllm)])
def backend(request):
    return request.param


@pytest.fixture(scope="module", params=MODELS)
def on(request, backend, tmp_path_factory):
    changes = {"activation_function": "gelu"} if request.param == "gpt2" else {}  # Its own needs a CUDA kernel.
    net = tiny(request.param, max_position_embeddings=256, **changes)
    name = MODELS[request.param]
    # Like many chat models', its files name a stop that its tokenizer doesn't know as one.
    third_token = greedy(net, tokenizer()(PROMPTS[1])["input_ids"], 3, [])[-1]
    stops = [95, third_token]
    net.generation_config.eos_token_id = stops
    folder = save_chat(tmp_path_factory.mktemp("model"), net)
    checkpoint = loading.pin(CausalModel(source=str(folder)), folder)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if backend == "vllm":
        lm = vllm_engine.load(checkpoint, "float32", device, 0.3, max_num_batched_tokens=CHUNK, max_num_seqs=4)
    else:
        lm = load(checkpoint, "float32", device)
    prompts = [lm.encode(prompt) for prompt in [*PROMPTS, LONG]]
    module = net.base_model.get_submodule(name)
    yield SimpleNamespace(lm=lm, net=net, name=name, module=module, prompts=prompts, stops=stops)
    vllm_engine.shut_down()


def assert_close(found, expected):
    torch.testing.assert_close(found.cpu(), expected, rtol=1e-3, atol=1e-3)


def test_generation_is_greedy_and_ends_at_a_stop_or_the_limit(on):
    expected = [greedy(on.net, tokens, 8, on.stops) for tokens in on.prompts]
    assert on.lm.generate(on.prompts, 8) == expected
    # The sample has both endings, and a repeat that the model's own defaults would forbid.
    assert {reply[-1] in on.stops for reply in expected} == {True, False}
    assert any(set(reply) & set(tokens) for reply, tokens in zip(expected, on.prompts, strict=True))


def test_every_position_is_read_across_chunks(on):
    found = backends.patcher(on.lm, on.name, -1).outputs(on.prompts)
    for tokens, own in zip(on.prompts, found, strict=True):
        assert_close(own[: len(tokens)], hooked_pass(on.net, on.module, tokens, slice(None))[1])


@pytest.mark.parametrize("position", [-1, 0, CHUNK - 1, CHUNK])
def test_each_state_is_patched_into_its_own_prompt_and_position(on, position):
    patcher = backends.patcher(on.lm, on.name, position)
    prompts = [tokens for tokens in on.prompts if len(tokens) > position]
    readings = patcher.read(prompts, position)
    generator = torch.Generator().manual_seed(0)
    paths = [5 * torch.randn(1 + i % 3, len(reading.z), generator=generator) for i, reading in enumerate(readings)]
    found = logits_by_reading(patcher, readings, [path.to(on.lm.device) for path in paths])
    for tokens, reading, path, logits in zip(prompts, readings, paths, found, strict=True):
        clean, z = hooked_pass(on.net, on.module, tokens, position)
        expected = torch.stack([hooked_pass(on.net, on.module, tokens, position, state)[0] for state in path])
        assert_close(reading.z, z)
        assert_close(logits.log_softmax(1), expected)
    assert (expected - clean).abs().max() > 0.01


def test_a_patch_never_reaches_a_later_prompt_that_starts_the_same(on):
    assert poisoning(on.lm, on.net, on.name) < 1e-3
