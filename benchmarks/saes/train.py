"""Train TopK, BatchTopK and ReLU SAEs with SAELens on two layers of pythia-70m, and set texts aside to run them on.

    python benchmarks/saes/train.py --out models/pythia-saes

The texts are those of Debian's package `fortunes`.
"""

import argparse
import json
import random
from pathlib import Path

import sae_lens
import torch
from sae_lens.config import SAETrainerConfig
from sae_lens.saes.sae import SAEMetadata
from sae_lens.training.sae_trainer import SAETrainer
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

from fpray.families.sae.sinks import SINK_NORM
from fpray.models.linear import with_dense_layers

MODEL = "EleutherAI/pythia-70m"
LAYERS = (2, 4)
FORTUNES = Path("/usr/share/games/fortunes")
NO_PROSE = {"art", "ascii-art", "translate-me"}
LONGEST_TEXT = 127
HELD_OUT_TOKENS = 21_500
"""That leaves 20,000 beside the sinks."""
TEXTS_AT_ONCE = 32
LATENTS = 2048
BATCH_SIZE = 512
UPDATES = 1500
LEARNING_RATE = 2e-3
ARCHITECTURES = {
    "topk": (sae_lens.TopKTrainingSAEConfig, {"k": 32}),
    "batchtopk": (sae_lens.BatchTopKTrainingSAEConfig, {"k": 32}),
    "relu": (sae_lens.StandardTrainingSAEConfig, {"l1_coefficient": 1.5, "l1_warm_up_steps": UPDATES // 10}),
}


def fortunes():
    """All different ones, each on one line, in a seeded order."""
    texts = set()
    for path in FORTUNES.iterdir():
        if not path.suffix and path.name not in NO_PROSE:
            texts.update(" ".join(text.split()) for text in path.read_text(encoding="utf-8").split("\n%\n"))
    ordered = sorted(text for text in texts if text and text.isprintable())
    random.Random(0).shuffle(ordered)
    return ordered


def take(encoded, n_tokens):
    """As many of the next texts as make so many tokens."""
    for text, tokens in encoded:
        yield text, tokens
        n_tokens -= len(tokens)
        if n_tokens <= 0:
            return


@torch.no_grad()
def activations(texts, bos):
    """By layer, the residual stream at every token but BOS and the other sinks."""
    net = with_dense_layers(AutoModel.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False))
    texts = sorted(texts, key=len)
    pieces = {layer: [] for layer in LAYERS}
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        batch = texts[start : start + TEXTS_AT_ONCE]
        ids = pad_sequence([torch.tensor([bos, *tokens]) for tokens in batch], batch_first=True)
        streams = net(ids, output_hidden_states=True, use_cache=False).hidden_states
        for layer in LAYERS:
            pieces[layer] += [streams[layer + 1][row, 1 : 1 + len(tokens)] for row, tokens in enumerate(batch)]
    for layer in LAYERS:
        z = torch.cat(pieces.pop(layer))
        norms = z.norm(dim=1)
        yield layer, z[norms < SINK_NORM * norms.median()]


def batches(z):
    while True:
        order = torch.randperm(len(z))
        for indices in order.split(BATCH_SIZE)[:-1]:
            yield z[indices]


def trained(architecture, layer, z):
    torch.manual_seed(0)
    config_type, options = ARCHITECTURES[architecture]
    metadata = SAEMetadata(model_name=MODEL, hook_name=f"blocks.{layer}.hook_resid_post", prepend_bos=True)
    width = z.shape[1]
    config = config_type(
        d_in=width, d_sae=LATENTS, normalize_activations="expected_average_only_in", metadata=metadata, **options
    )
    sae = sae_lens.TrainingSAE.from_dict(config.to_dict())
    sae.b_dec.data = z.mean(0) * width**0.5 / z.norm(dim=1).mean()
    schedule = SAETrainerConfig(
        total_training_samples=UPDATES * BATCH_SIZE,
        train_batch_size_samples=BATCH_SIZE,
        lr=LEARNING_RATE,
        lr_end=0,
        lr_decay_steps=UPDATES // 5,
        n_batches_for_norm_estimate=100,
    )
    return SAETrainer(schedule, sae, batches(z)).fit()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    texts = fortunes()
    pairs = zip(texts, tokenizer(texts, add_special_tokens=False)["input_ids"], strict=True)
    encoded = ((text, tokens) for text, tokens in pairs if len(tokens) <= LONGEST_TEXT)
    lines = [json.dumps({"prompt": text}) + "\n" for text, _ in take(encoded, HELD_OUT_TOKENS)]
    (out / "texts.jsonl").write_text("".join(lines), encoding="utf-8")

    training_texts = [tokens for _, tokens in encoded]
    for layer, z in activations(training_texts, tokenizer.bos_token_id):
        for architecture in ARCHITECTURES:
            trained(architecture, layer, z).save_inference_model(out / f"{architecture}-{layer}")


if __name__ == "__main__":
    main()
