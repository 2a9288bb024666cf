"""The SAE recursion with every step scored, on a GPU: Llama-3.1-8B's shape, random weights, 131,072 latents.

    python benchmarks/sae.py

It also holds the SAE's rows of `speed.py`.
"""

import argparse
import copy
import operator
import statistics
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import torch
from speed import timed
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.formats import Config
from fpray.families.sae.plan import SHARD
from fpray.families.sae.tracer import Experiment
from fpray.inputs.settings import Data
from fpray.inputs.text.prompts import open_prompts
from fpray.job.validate import validate
from fpray.models.device import prepare
from fpray.models.linear import with_dense_layers
from fpray.models.language.model import LanguageModel

SMOL = "HuggingFaceTB/SmolLM2-135M"
QUESTIONS = open_prompts(Data(source=str(files("fpray.demo") / "questions.csv")), Path())


def experiment(net, sae, module, **changes):
    explainer = {"module": module, "min_explained_variance": "any"}
    job = {"kind": "sae", "data": {"source": "-"}, "model": {"source": "-"}, "explainer": explainer, "controls": []}
    prepare(net.device.type)
    return Experiment(LanguageModel(net, AutoTokenizer.from_pretrained(SMOL)), sae, validate(job | changes, False))


def shard(size):
    """Questions from all three categories."""
    rows = QUESTIONS.read(range(len(QUESTIONS)))
    return [rows[i * 101 % len(rows)]._replace(id=i) for i in range(size)]


@torch.no_grad()
def pass_by_pass(stock, tuned, prompt, n_steps):
    """The obvious program: a hook that swaps in the SAE's latest output, and a whole pass for each step."""
    ids, state, predictions = torch.tensor([tuned.lm.encode(prompt)]), None, []

    def hook(module, inputs, output):
        nonlocal state
        state = output[:, -1].clone() if state is None else tuned.sae(state).reconstruction
        output[:, -1] = state

    with stock.model.layers[22].register_forward_hook(hook):
        for _ in range(n_steps + 1):
            logits = stock(ids, logits_to_keep=1, use_cache=False).logits[0, -1]
            predictions.append(int(logits.log_softmax(0).topk(5).indices[0]))
    return predictions


def plain_pass(net, lm, prompts):
    """Each prompt's first prediction, from batches of like length."""

    def work(batch):
        rows = list(map(torch.tensor, batch))
        ids, mask = (pad_sequence(x, True, padding_side="left") for x in (rows, list(map(torch.ones_like, rows))))
        return net(ids, mask, logits_to_keep=1, use_cache=False).logits[:, -1].argmax(1).tolist()

    return replace(lm, batch_tokens=256).in_batches(prompts, len, work)


def on_one_thread(folder, race):
    """Rows for the table of `speed.py`."""
    stock = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32).requires_grad_(False)
    net, folder = with_dense_layers(copy.deepcopy(stock)), Path(folder) / "layers.22"
    tuned, rows = experiment(net, Config.read(folder / "cfg.json").load(folder), "layers.22"), shard(SHARD[False])
    steps = tuned(rows)["steps"]
    ours = [[step["prediction"] for step in steps if step["input_id"] == row.id] for row in rows]
    prompts, few = [tuned.lm.encode(row.input) for row in rows], list(zip(rows, ours, strict=True))[:3]
    found = race(
        {
            "fpray": lambda: tuned(rows),
            "loop": lambda: [pass_by_pass(stock, tuned, row.input, len(own) - 1) for row, own in few],
            "one pass": lambda: plain_pass(stock, tuned.lm, prompts),
            "one pass, oneDNN": lambda: plain_pass(net, tuned.lm, prompts),
        }
    )
    title, fast = f"SAE, {len(steps) / len(rows):.0f} states a prompt", 1000 * found.pop("fpray")[0] / len(rows)
    seconds, looped = found.pop("loop")
    loop = 1000 * seconds / sum(map(len, looped)) * len(steps) / len(rows)
    yield title, "loop", loop, fast, loop / fast, 60, f"{sum(map(operator.eq, looped, ours))} of {len(few)}", None
    for against, (seconds, firsts) in found.items():
        same, plain = sum(first == own[0] for first, own in zip(firsts, ours, strict=True)), 1000 * seconds / len(rows)
        yield title, against, plain, fast, plain / fast, 0.5, f"{same} of {len(rows)}", None


def at_llamas_shape(repeats, shrink):
    width, n_latents, gpu = 4096 // shrink, 131_072 // shrink, torch.cuda.is_available()
    sizes = {"hidden_size": width, "intermediate_size": 14_336 // shrink, "vocab_size": 128_256}
    config = LlamaConfig(**sizes, num_hidden_layers=32, num_attention_heads=32, num_key_value_heads=8)
    with torch.device("cuda" if gpu else "cpu"):
        net = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval().requires_grad_(False)
        W_enc, W_dec = (torch.nn.functional.normalize(torch.randn(n_latents, width)) for _ in range(2))
        zeros = {"b_enc": torch.zeros(n_latents), "b_dec": torch.zeros(width), "shift": torch.zeros(width)}
    # Untied random weights never settle or repeat, so every prompt takes the 30 steps that the paper's did.
    sae = Sae(activation="topk", k=192, W_enc=W_enc * (width / 192) ** 0.5 / 3.2, W_dec=W_dec, **zeros)
    tuned, rows = experiment(net, sae, "layers.24", max_steps=30), shard(SHARD[True] // shrink)
    runs = [timed(lambda: tuned(rows)) for _ in range(repeats + 1)][1:]
    rate = len(rows) / statistics.median(seconds for seconds, _ in runs)
    print(f"{type(tuned.patcher).__name__}, {len(runs[0][1]['steps']) / len(rows):.1f} states a prompt")
    print(f"{rate:.0f} prompts a second (aim: 400)")
    if gpu:
        print(f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB on {torch.cuda.get_device_name()} (target: under 40)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--shrink", type=int, default=1, help="divide Llama's widths by this, to try the script on a CPU"
    )
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    at_llamas_shape(arguments.repeats, arguments.shrink)


if __name__ == "__main__":
    main()
