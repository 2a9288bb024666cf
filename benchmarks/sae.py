"""The SAE recursion with every step scored, against one pass for each prompt and step.

python benchmarks/sae.py models/sae        SmolLM2-135M on one thread, with the SAE of jobs/train-sae.yaml
python benchmarks/sae.py --llama-shape     on a GPU: Llama-3.1-8B's shape, random weights, 131,072 latents
"""

import argparse
import copy
import statistics
import time
from importlib.resources import files
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from fpray.data.prompts import open_prompts
from fpray.data.settings import Data
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.experiment import Experiment
from fpray.families.sae.formats import Config
from fpray.families.sae.plan import SHARD
from fpray.job.validate import validate
from fpray.models.device import prepare, with_dense_layers
from fpray.models.language import LanguageModel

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


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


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


def on_one_thread(folder, repeats):
    torch.set_num_threads(1)
    stock = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32).requires_grad_(False)
    net = with_dense_layers(copy.deepcopy(stock))
    folder = Path(folder) / "layers.22"
    tuned, rows = experiment(net, Config.read(folder / "cfg.json").load(folder), "layers.22"), shard(SHARD[False])
    tuned(rows[:1])
    fast, slow, few = [], [], rows[:3]
    for _ in range(repeats):
        seconds, tables = timed(lambda: tuned(rows))
        fast.append(seconds / len(tables["steps"]))
        ours = [[step["prediction"] for step in tables["steps"] if step["input_id"] == row.id] for row in few]
        pairs = list(zip(few, ours, strict=True))
        seconds, theirs = timed(
            lambda pairs=pairs: [pass_by_pass(stock, tuned, row.input, len(own) - 1) for row, own in pairs]
        )
        slow.append(seconds / sum(map(len, theirs)))
    states, fast, slow = len(tables["steps"]) / len(rows), statistics.median(fast), statistics.median(slow)
    print(f"{states:.1f} states a prompt; the same top token at every step: {ours == theirs}")
    print(f"one pass for each prompt and step  {1000 * slow * states:8.0f} ms a prompt (on {len(few)})")
    print(f"fpray                              {1000 * fast * states:8.0f} ms a prompt (on {len(rows)})")
    print(f"ratio                              {slow / fast:8.1f} (target: 35)")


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
    print(f"{rate:.0f} prompts a second (target: 150)")
    if gpu:
        print(f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB on {torch.cuda.get_device_name()} (target: under 40)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sae", nargs="?", default="models/sae")
    parser.add_argument("--llama-shape", action="store_true")
    parser.add_argument(
        "--shrink", type=int, default=1, help="divide Llama's widths by this, to try the script on a CPU"
    )
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.llama_shape:
        at_llamas_shape(arguments.repeats, arguments.shrink)
    else:
        on_one_thread(arguments.sae, arguments.repeats)


if __name__ == "__main__":
    main()
