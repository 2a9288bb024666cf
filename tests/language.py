"""Small language models of real architectures, and SAEs for them."""

import copy
import json
from functools import cache
from importlib.util import find_spec

import pytest
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from fpray.families.sae.active_sets import ActiveSets
from fpray.families.sae.settings import Autoencoding
from fpray.families.sae.sources.files import find_in_files
from fpray.models.language import backends
from fpray.models.language.patching import Reading

WIDTH = 32
PROMPTS = ["Hi", "The capital of Austria is", "2+2=", "Which of these is a reptile? A=Frog B=Lizard", "x"]
needs_vllm = pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed: `make test-vllm` runs this")


@cache
def tokenizer():
    """One token for each printable character."""
    characters = Tokenizer(models.WordLevel({chr(32 + i): i for i in range(95)} | {"<s>": 95}, unk_token="?"))
    characters.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    return PreTrainedTokenizerFast(tokenizer_object=characters, bos_token="<s>")


def chat_tokenizer():
    """The same, with a chat template in which `<s>` closes a turn."""
    chatting = copy.deepcopy(tokenizer())
    chatting.chat_template = "[{{ messages[0].content }}<s>{% if add_generation_prompt %}]{% endif %}"
    return chatting


def tiny(model_type="llama", width=WIDTH, attention="sdpa", **changes):
    """A model of this architecture with three blocks and seeded random weights, for `tokenizer`."""
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "num_hidden_layers": 3, "num_attention_heads": 1, "num_key_value_heads": 1}
    sizes |= {"head_dim": width, "intermediate_size": 48, "max_position_embeddings": 128, "initializer_range": 0.2}
    tokens = {"vocab_size": 96, "bos_token_id": 95, "eos_token_id": 95, "pad_token_id": None}
    if model_type in ("bloom", "mamba"):
        sizes = {name: sizes[name] for name in ("hidden_size", "num_hidden_layers", "initializer_range")}
    config = AutoConfig.for_model(model_type, **sizes | tokens | changes)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def save_chat(folder, net):
    """With the sampling defaults that chat models ship, all of which greedy decoding must ignore."""
    net.generation_config.update(do_sample=True, temperature=5.0, repetition_penalty=3.0, no_repeat_ngram_size=1)
    net.save_pretrained(folder)
    chat_tokenizer().save_pretrained(folder)
    return folder


@torch.no_grad()
def hooked_pass(net, module, tokens, position=-1, state=None):
    """The log-probabilities of the next token, and the module's own output at the position."""
    seen = []

    def hook(_, inputs, output):
        hidden = output[0] if isinstance(output, tuple) else output
        seen.append(hidden[0, position].clone())
        if state is not None:
            hidden[0, position] = state

    with module.register_forward_hook(hook):
        return net(torch.tensor([tokens])).logits[0, -1].log_softmax(0), seen[0]


@torch.no_grad()
def greedy(net, tokens, limit, stops):
    """Decoding by its definition: one prompt, no cache, and a whole pass for each token."""
    reply = []
    for _ in range(limit):
        logits = net(torch.tensor([tokens + reply]), use_cache=False).logits
        reply.append(int(logits[0, -1].argmax()))
        if reply[-1] in stops:
            break
    return reply


def poisoning(lm, net, name):
    """How far off a clean prompt is after a patched one that it starts with. A cache keeps blocks of up to 128."""
    tokens = [20 + i % 61 for i in range(128)]
    longer = [*tokens, 7, 8]
    patcher = backends.patcher(lm, name, 0)
    expected, z = hooked_pass(net, net.base_model.get_submodule(name), longer)
    z = z[None].to(lm.device)
    list(patcher.logits([Reading(tokens, -1, z[0])], [-z]))
    (logits,) = patcher.logits([Reading(longer, -1, z[0])], [z])
    return float((logits[0].cpu().log_softmax(0) - expected).abs().max())


def save_sparsify(folder, width=WIDTH, gain=1.0, bias=0.0, **config):
    """An SAE with a latent for each direction of each axis: with a gain of 1 it reconstructs anything."""
    axes = torch.cat([torch.eye(width), -torch.eye(width)])
    tensors = {"encoder.weight": gain * axes, "encoder.bias": torch.full((2 * width,), bias), "W_dec": axes}
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors | {"b_dec": torch.zeros(width)}, folder / "sae.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"d_in": width, "expansion_factor": 2, "k": width} | config))
    return folder


def loaded(folder, **settings):
    """The SAE in this folder, as a job would load it before any centring."""
    found, _ = find_in_files(str(folder), Autoencoding(**settings), folder)
    return found.load().to("cpu")


def scrambled(sae):
    torch.manual_seed(0)
    for parameter in sae.parameters():
        parameter.data = torch.randn(parameter.shape) / 2
    return sae.requires_grad_(False)


def saelens(architecture, metadata=None, **config):
    """One of SAELens's, with random weights."""
    import sae_lens

    described = sae_lens.saes.sae.SAEMetadata(**metadata or {})
    settings = getattr(sae_lens, f"{architecture}SAEConfig")(d_in=WIDTH, d_sae=80, metadata=described, **config)
    return scrambled(getattr(sae_lens, f"{architecture}SAE")(settings))


def all_active(n_latents):
    """One set, of all these latents."""
    return ActiveSets.of(torch.arange(n_latents)[None])


def logits_by_reading(patcher, readings, states):
    return torch.cat(list(patcher.logits(readings, states))).split([len(its_states) for its_states in states])


class Linear:
    """A user's own autoencoder, whose reconstruction is `z @ W`."""

    def __init__(self, W):
        self.W = torch.as_tensor(W).float()

    def encode(self, z):
        return z @ self.W

    def decode(self, code):
        return code
