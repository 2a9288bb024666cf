"""Llama-3.1-8B's shape with random weights, a tokenizer of its size, and SAEs whose fates are known."""

import re
from importlib.resources import files
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.nn.functional import normalize
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from fpray.families.sae.autoencoder import Sae
from fpray.inputs.settings import Data
from fpray.inputs.text.prompts import open_prompts

WIDTH = 4096
VOCABULARY = 128_256
BLOCKS = 32
LATENTS = 131_072
K = 192
SPECIAL_TOKENS = 256
BOS = VOCABULARY - SPECIAL_TOKENS
RANK = 8
QUESTIONS_FILE = Path(str(files("fpray.demo") / "questions.csv"))
QUESTIONS = open_prompts(Data(source=str(QUESTIONS_FILE)), Path())


def llama_config(**changes):
    """That of Llama-3.1-8B."""
    rotation = {"rope_type": "llama3", "rope_theta": 500_000.0, "factor": 8.0}
    rotation |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
    settings = {
        "hidden_size": WIDTH,
        "intermediate_size": 14_336,
        "num_hidden_layers": BLOCKS,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 131_072,
        "rms_norm_eps": 1e-5,
        "rope_parameters": rotation,
        "bos_token_id": BOS,
        "eos_token_id": BOS + 1,
        "dtype": "bfloat16",
    }
    return LlamaConfig(**settings | changes)


def random_llama(**changes):
    """On torch's default device."""
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(llama_config(**changes)).eval().requires_grad_(False)


def thin_llama(**changes):
    """All its calls, with next to no arithmetic in its blocks."""
    thin = {"intermediate_size": RANK, "head_dim": RANK, "num_attention_heads": 1, "num_key_value_heads": 1}
    return random_llama(**thin, tie_word_embeddings=True, dtype="float32", **changes)


def tokenizer(size=VOCABULARY):
    """A token for each word and sign of the shipped questions, which is about how Llama's own cuts them."""
    texts = [f"{row.input} {row.columns['answer']}" for row in QUESTIONS.read(range(len(QUESTIONS)))]
    words = sorted({word for text in texts for word in re.findall(r"\w+|[^\w\s]+", text)})
    tokens = [*words, *(f"token{number}" for number in range(len(words), size))]
    bos = size - SPECIAL_TOKENS
    tokens[bos : bos + 3] = ["<|begin_of_text|>", "<|end_of_text|>", "<|unknown|>"]
    inner = Tokenizer(models.WordLevel({token: number for number, token in enumerate(tokens)}, "<|unknown|>"))
    inner.pre_tokenizer = pre_tokenizers.Whitespace()
    inner.post_processor = processors.TemplateProcessing("<|begin_of_text|> $A", special_tokens=[(tokens[bos], bos)])
    return PreTrainedTokenizerFast(tokenizer_object=inner, bos_token=tokens[bos], eos_token=tokens[bos + 1])


def questions(count):
    """From all three categories."""
    rows = QUESTIONS.read(range(len(QUESTIONS)))
    return [rows[number * 101 % len(rows)]._replace(id=number) for number in range(count)]


def wandering_sae(n_latents):
    """A TopK that keeps the norm, and never settles or repeats. Every trace takes all its steps."""
    W_enc, W_dec = _directions(n_latents)
    codes = (normalize(torch.randn(16, WIDTH)) @ W_enc.T).topk(K).values
    W_enc /= codes.norm(dim=1).mean()
    return Sae(activation="topk", k=K, W_enc=W_enc, W_dec=W_dec, **_no_biases(n_latents))


def diverging_sae(n_latents):
    """A TopK of which some latents share a direction that grows by a quarter at each step, as in a published SAE."""
    sae = wandering_sae(n_latents)
    sae.W_enc.mul_(0.9)
    _plant_growth(sae.W_enc, sae.W_dec, K)
    return sae


def flooding_sae(n_latents):
    """A JumpReLU that diverges along such a direction, and then has half of all its latents active."""
    W_enc, W_dec = _directions(n_latents)
    W_enc *= 0.5 * (2 * WIDTH / n_latents) ** 0.5
    _plant_growth(W_enc, W_dec, K)
    threshold = torch.full((n_latents,), 1e-3)
    return Sae(activation="jumprelu", W_enc=W_enc, W_dec=W_dec, threshold=threshold, **_no_biases(n_latents))


CASES = {
    "TopK, 30 steps": (wandering_sae, 30),
    "TopK, 500 steps": (wandering_sae, 500),
    "TopK that diverges": (diverging_sae, 500),
    "JumpReLU that diverges": (flooding_sae, 500),
}
"""Each with its `max_steps`."""


def _directions(n_latents):
    torch.manual_seed(1)
    return [normalize(weights, out=weights) for weights in (torch.randn(n_latents, WIDTH) for _ in range(2))]


def _plant_growth(W_enc, W_dec, count, growth=1.25):
    """The first `count` latents pass the first axis on where it is positive, and the next where it is negative."""
    signs = torch.tensor([1.0, -1.0]).repeat_interleave(count)
    strengths = torch.linspace(0.5, 1.5, count).repeat(2)
    W_enc[: 2 * count, 0] = 3 * signs * strengths
    W_dec[: 2 * count] *= 1 / count
    W_dec[: 2 * count, 0] = signs * growth / (3 * count)


def _no_biases(n_latents):
    return {"b_enc": torch.zeros(n_latents), "b_dec": torch.zeros(WIDTH), "shift": torch.zeros(WIDTH)}
