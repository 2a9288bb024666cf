"""What a token costs in a corpus of texts of 128 tokens, and as a prompt of its own, on one thread.

    python benchmarks/saes/corpus.py

The SAE has random weights, so that no trace ends before the last step.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import save_file
from train import fortunes
from transformers import AutoConfig, AutoTokenizer

from fpray.cli.output import write
from fpray.job.experiment import plan_run
from fpray.job.file import load
from fpray.runner.shards import shards

HOOKPOINTS = {"EleutherAI/pythia-70m": "layers.4", "HuggingFaceTB/SmolLM2-135M": "layers.22"}
STEPS = (1, 10, 30)
TEXT_TOKENS = 128
K = 32
EXPANSION_FACTOR = 4
REPEATS = 3


def save_sae(folder, width):
    torch.manual_seed(0)
    n_latents = EXPANSION_FACTOR * width
    W_enc, W_dec = torch.nn.functional.normalize(torch.randn(2, n_latents, width), dim=2)
    # The k largest products of a unit vector are about 2.5 deviations, so this keeps a state's norm about as it is.
    tensors = {"encoder.weight": W_enc * (width / K) ** 0.5 / 2.5, "encoder.bias": torch.zeros(n_latents)}
    save_file(tensors | {"W_dec": W_dec, "b_dec": torch.zeros(width)}, folder / "sae.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"d_in": width, "expansion_factor": EXPANSION_FACTOR, "k": K}))


def planned(model, folder, texts, position, max_steps):
    (folder / "texts.json").write_text(json.dumps([{"prompt": text} for text in texts]))
    explainer = {"source": str(folder), "module": HOOKPOINTS[model], "min_explained_variance": "any"}
    job = {
        "kind": "sae",
        "data": {"source": str(folder / "texts.json")},
        "model": {"source": f"hf:{model}"},
        "explainer": explainer | {"position": position},
        "max_steps": max_steps,
        "controls": [],
    }
    return plan_run(load(job, None))[0].plan


def seconds_a_token(plan, lm):
    trace = plan.program.start(lm)
    all_shards = [plan.source.read(ids) for ids in shards([range(plan.n_inputs)], plan.shard_size)]
    trace(all_shards[0][:2])  # To warm up.
    laps = []
    for _ in range(REPEATS):
        began = time.process_time()
        traces = [row for shard in all_shards for row in trace(shard) if row.table == "traces" and row.n_steps]
        laps.append(time.process_time() - began)
    assert {row.n_steps for row in traces} == {plan.settings.max_steps}
    return statistics.median(laps) / len(traces)


def main():
    torch.set_num_threads(1)
    rows = []
    for model in HOOKPOINTS:
        tokenizer = AutoTokenizer.from_pretrained(model)
        tokens = tokenizer(" ".join(fortunes()[:20]))["input_ids"][:TEXT_TOKENS]
        prefixes = [tokenizer.decode(tokens[:end]) for end in range(2, TEXT_TOKENS + 1)]
        lm = None
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            save_sae(folder, AutoConfig.from_pretrained(model).hidden_size)
            for max_steps in STEPS:
                as_corpus = planned(model, folder, prefixes[-1:], "all", max_steps)
                lm = lm or as_corpus.program.load("cpu")
                in_corpus = seconds_a_token(as_corpus, lm)
                as_prompt = seconds_a_token(planned(model, folder, prefixes, -1, max_steps), lm)
                milliseconds = [round(1000 * seconds, 1) for seconds in (in_corpus, as_prompt)]
                rows.append([model, max_steps, *milliseconds, round(as_prompt / in_corpus, 1)])
    write(["model", "steps", "ms in a corpus", "ms as a prompt", "ratio"], rows)


if __name__ == "__main__":
    main()
