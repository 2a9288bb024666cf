"""All that is measured on a GPU, as a table for docs/speed.md. It fetches nothing, and needs 40 GB.

    python benchmarks/gpu/throughput.py

Each row times one worker on one shard, from its stored rows to its Arrow tables, after a small shard to warm up.
The models have random weights.
"""

import argparse
import time
from importlib.resources import files
from pathlib import Path

import shapes
import torch
from shards import sae_worker

from fpray.core.gpus import name_of, working_gpu
from fpray.families.sae.plan import shard_on_gpu
from fpray.job.experiment import plan_run
from fpray.job.file import load
from fpray.models.language.model import LanguageModel
from fpray.runner.tabulate import tabulator_for

IMAGES = files("fpray.demo") / "fashion-mnist-1000.parquet"
EXPLAINERS = {"LIME": ("lime", 4), "SHAP": ("shap", 4), "LRP": ("lrp", 64)}
"""With the number of images for each."""
MOST_MASKING_STEPS = 10


def vgg16():
    """It is built by the job below."""
    from torchvision.models import vgg16

    return vgg16(num_classes=10)


def measure(title, work, shard, device):
    module = torch.get_device_module(device)
    work(shard[:2])
    counts_memory = hasattr(module, "max_memory_allocated")
    if counts_memory:
        module.reset_peak_memory_stats()
    began = time.perf_counter()
    tables = work(shard)  # Its results are on the host, so the device has finished.
    seconds = time.perf_counter() - began
    assert tables["traces"]["error"].null_count == len(shard)
    memory = f"{module.max_memory_allocated() / 1e9:.1f}" if counts_memory else ""
    print(
        f"| {title} | {len(shard)} | {len(tables['steps']) / len(shard):.0f} | {len(shard) / seconds:.3g} | {memory} |"
    )


def explainers(device, is_small):
    side = 32 if is_small else 224
    for title, (name, n_images) in EXPLAINERS.items():
        job = {
            "kind": "features",
            "data": {"source": str(IMAGES), "limit": 2 if is_small else n_images},
            "model": {"source": f"{Path(__file__).resolve()}:vgg16", "input_shape": [3, side, side]},
            "explainer": {"name": name} | ({"samples": 4} if is_small and name != "lrp" else {}),
            "controls": [],
            "verdict": {"sample": 0},
            "max_steps": MOST_MASKING_STEPS,
        }
        (experiment,) = plan_run(load(job))
        plan = experiment.plan
        process = tabulator_for(experiment).around(plan.program).start(plan.program.load(device))
        shard = plan.source.read(range(plan.n_inputs))
        measure(f"{title}, VGG16 at {side} px", lambda rows, process=process: process(rows).tables, shard, device)


def saes(device, is_small):
    with torch.device(device):
        net = shapes.thin_llama(num_hidden_layers=2) if is_small else shapes.random_llama()
    lm = LanguageModel(net, shapes.tokenizer())
    for title, (make_sae, max_steps) in shapes.CASES.items():
        with torch.device(device):
            sae = make_sae(1024 if is_small else shapes.LATENTS)
        work = sae_worker(lm, sae, "layers.0" if is_small else "layers.23", 3 if is_small else max_steps)
        measure(f"Llama-3.1-8B, {title}", work, shapes.questions(2 if is_small else shard_on_gpu(max_steps)), device)
        del sae, work


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="only try the script, as on the second device")
    arguments = parser.parse_args()
    device = working_gpu()
    print(f"On one {name_of(device)}, under torch {torch.__version__}:\n")
    print("| work | inputs | states an input | inputs a second | peak GB |\n| --- | --- | --- | --- | --- |")
    explainers(device, arguments.small)
    saes(device, arguments.small)


if __name__ == "__main__":
    main()
