"""Small language models of real architectures, and SAEs for them."""

import json
from functools import cache

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

WIDTH = 32
PROMPTS = ["Hi", "The capital of Austria is", "2+2=", "Which of these is a reptile? A=Frog B=Lizard", "x"]


@cache
def tokenizer():
    """One token for each printable character."""
    characters = Tokenizer(models.WordLevel({chr(32 + i): i for i in range(95)} | {"<s>": 95}, unk_token="?"))
    characters.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    return PreTrainedTokenizerFast(tokenizer_object=characters, bos_token="<s>")


def tiny(model_type="llama", width=WIDTH, attention="sdpa", **changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "num_hidden_layers": 3, "num_attention_heads": 1, "num_key_value_heads": 1}
    sizes |= {"head_dim": width, "intermediate_size": 48, "max_position_embeddings": 128, "initializer_range": 0.2}
    tokens = {"vocab_size": 96, "bos_token_id": 95, "eos_token_id": 95, "pad_token_id": None}
    if model_type in ("bloom", "mamba"):
        sizes = {name: sizes[name] for name in ("hidden_size", "num_hidden_layers", "initializer_range")}
    config = AutoConfig.for_model(model_type, **sizes | tokens | changes)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def save_sparsify(folder, width=WIDTH, gain=1.0, bias=0.0, **config):
    """An SAE with a latent for each direction of each axis: with a gain of 1 it reconstructs anything."""
    axes = torch.cat([torch.eye(width), -torch.eye(width)])
    tensors = {"encoder.weight": gain * axes, "encoder.bias": torch.full((2 * width,), bias), "W_dec": axes}
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors | {"b_dec": torch.zeros(width)}, folder / "sae.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"d_in": width, "expansion_factor": 2, "k": width} | config))
    return folder


class Linear:
    def __init__(self, W):
        self.W = torch.as_tensor(W).float()

    def encode(self, z):
        return z @ self.W

    def decode(self, code):
        return code
