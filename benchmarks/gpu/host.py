"""The host's share of an SAE's recursion at Llama-3.1-8B's widths, which sets the ceiling on any GPU. It needs none.

    python benchmarks/gpu/host.py

The work runs on the tests' second device, and the time in its kernels is taken off. So all products are left out, and
they are made small here: the blocks and the output layer have a low rank, and the SAE has fewer latents.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import shapes
import torch
from shards import sae_worker

from fpray.cli.output import write
from fpray.families.sae.plan import shard_on_gpu
from fpray.models.language.model import LanguageModel

sys.path.append(str(Path(__file__).parents[2] / "tests" / "gpu"))
from second_device import NAME, USAGE

AIMED_AT = "TopK, 30 steps"
"""The aim is 1 ms a prompt, and as many waits as a small shard has."""
LATENTS = 4096
COLUMNS = ["SAE", "prompts", "states", "last latents", "host ms", "kernels", "waits", "tables MB", "device GB"]


def thin_llama():
    net = shapes.thin_llama().to(NAME)
    lm = LanguageModel(net, shapes.tokenizer())
    few_columns = net.lm_head.weight[:, : shapes.RANK].T.contiguous()
    lm.head = lambda hidden: hidden[..., : shapes.RANK] @ few_columns
    return lm


def measure(work, shard):
    """`states`, `host ms` and `kernels` are for a prompt, and the rest for the shard."""
    USAGE.reset()
    held_before = USAGE.held_bytes
    began = time.perf_counter()
    tables = work(shard)
    host_seconds = time.perf_counter() - began - USAGE.seconds
    return [
        len(shard),
        round(len(tables["steps"]) / len(shard)),
        max(tables["traces"]["final_size"].to_pylist()),
        round(1000 * host_seconds / len(shard), 2),
        round(USAGE.kernels / len(shard)),
        USAGE.waits.total(),
        round(sum(table.nbytes for table in tables.values()) / 1e6),
        round((USAGE.peak_bytes - held_before) / 1e9, 1),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=shapes.CASES, nargs="+", default=list(shapes.CASES))
    arguments = parser.parse_args()
    if "THP_MEM_ALLOC_ENABLE" not in os.environ:
        # With huge pages, the kernels spend far less time on being given their memory. Torch reads this as it starts.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"THP_MEM_ALLOC_ENABLE": "1"})
    torch.set_num_threads(1)  # Threads that wait for work would take the host's core.
    lm = thin_llama()
    rows = []
    for title in arguments.only:
        make_sae, max_steps = shapes.CASES[title]
        work = sae_worker(lm, make_sae(LATENTS), "layers.23", max_steps)
        work(shapes.questions(2))  # To warm up.
        size = shard_on_gpu(max_steps)
        counts = [size // 8, size] if title == AIMED_AT else [size]
        rows += [[title, *measure(work, shapes.questions(count))] for count in counts]
        print(f"{title}: {rows[-1][COLUMNS.index('host ms')]} ms a prompt", file=sys.stderr)
    write(COLUMNS, rows)


if __name__ == "__main__":
    main()
