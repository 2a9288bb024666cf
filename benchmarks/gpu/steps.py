"""Do ten times the steps cost ten times the time? An SAE that turns its input never ends, and never comes back.

    python benchmarks/gpu/steps.py

It runs on a CPU, with a model so small that fpray's own work is what shows. The aim is at most twelve times.
"""

import statistics
import time

import shapes
import torch
from shards import sae_worker

from fpray.families.sae.autoencoder import Foreign
from fpray.models.language.model import LanguageModel

WIDTH = 64
PROMPTS = 16
STEPS = (500, 5000)
REPEATS = 5


class Turning:
    def __init__(self):
        self.rotation, _ = torch.linalg.qr(torch.randn(WIDTH, WIDTH))

    def encode(self, z):
        return z @ self.rotation

    def decode(self, code):
        return code


def main():
    torch.set_num_threads(1)
    small = {"hidden_size": WIDTH, "vocab_size": 2048, "num_hidden_layers": 2, "bos_token_id": 0, "eos_token_id": 0}
    lm = LanguageModel(shapes.thin_llama(**small), shapes.tokenizer(size=2048))
    workers = {steps: sae_worker(lm, Foreign(Turning()), "layers.0", steps) for steps in STEPS}
    seconds = {steps: [] for steps in STEPS}
    for _ in range(REPEATS):
        for steps, work in workers.items():
            began = time.perf_counter()
            traces = work(shapes.questions(PROMPTS))["traces"]
            seconds[steps].append(time.perf_counter() - began)
            assert set(traces["outcome"].to_pylist()) == {"step_limit"}
    short, long = (statistics.median(seconds[steps]) for steps in STEPS)
    print(
        f"{STEPS[0]:,} steps take {short:.2f} s, and {STEPS[1]:,} take {long:.2f} s: {long / short:.1f} times as long."
    )


if __name__ == "__main__":
    main()
