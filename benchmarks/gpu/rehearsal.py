"""Rehearse jobs/llama-3.1.yaml at its real shape, with random weights, through `ray job submit`.

    python benchmarks/gpu/rehearsal.py --folder /tmp/rehearsal

It writes a checkpoint with Llama-3.1-8B's widths, vocabulary and files, and an SAE of 131,072 latents: up to 21 GB.
The head has no cores for work. The one worker has this machine's GPU or, where there is none, the tests' second device,
and then only as many blocks as memory allows. All of it runs in a namespace that has no network but loopback.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import shapes
import torch
from ray.cluster_utils import Cluster
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, GenerationConfig

import fpray
from fpray.models.device import default_device

ROOT = Path(__file__).resolve().parents[2]
FILE_BYTES = 5e9
BLOCK_BYTES = 437e6
OTHER_BYTES = 18e9
"""Without a GPU: the embeddings, the output layer twice, the SAE as it is loaded, and Ray's processes."""
PROMPTS_WITHOUT_A_GPU = 8
OBJECT_STORE_BYTES = 500 << 20


def write_llama(folder, n_blocks):
    """File by file, as the whole model may not fit beside the page cache."""
    config = shapes.llama_config(num_hidden_layers=n_blocks, architectures=["LlamaForCausalLM"])
    with torch.device("meta"):
        weights = AutoModelForCausalLM.from_config(config).state_dict()
    groups = [[]]
    for name in weights:
        if sum(weights[one].nbytes for one in [*groups[-1], name]) > FILE_BYTES:
            groups.append([])
        groups[-1].append(name)

    config.save_pretrained(folder)
    GenerationConfig.from_model_config(config).save_pretrained(folder)
    shapes.tokenizer().save_pretrained(folder)
    weight_map = {}
    for number, names in enumerate(groups, 1):
        file = f"model-{number:05}-of-{len(groups):05}.safetensors"
        save_file({name: random_like(weights[name]) for name in names}, folder / file, {"format": "pt"})
        weight_map |= dict.fromkeys(names, file)
    index = {"metadata": {"total_size": sum(weight.nbytes for weight in weights.values())}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def random_like(weight):
    if weight.ndim == 1:  # A norm's.
        return torch.ones(weight.shape, dtype=weight.dtype)
    return torch.empty(weight.shape).normal_(std=0.02).to(weight.dtype)


def write_sae(folder):
    """In sparsify's layout, as the published one is."""
    sae = shapes.diverging_sae(shapes.LATENTS)
    folder.mkdir(parents=True)
    tensors = {"encoder.weight": sae.W_enc, "encoder.bias": sae.b_enc, "W_dec": sae.W_dec, "b_dec": sae.b_dec}
    save_file(tensors, folder / "sae.safetensors")
    config = {"d_in": shapes.WIDTH, "expansion_factor": shapes.LATENTS // shapes.WIDTH, "k": shapes.K}
    (folder / "cfg.json").write_text(json.dumps(config))


def submit(settings, out):
    """Run the job, and give the largest memory that each kind of process had, with mapped files and without."""
    job = ["fpray", "run", str(ROOT / "jobs" / "llama-3.1.yaml"), "--out", str(out)]
    job += [f"--set={key}={value}" for key, value in settings.items()]
    peaks = {"driver": (0, 0), "worker": (0, 0)}
    with subprocess.Popen(["ray", "job", "submit", "--address", "http://127.0.0.1:8265", "--", *job]) as submitted:
        while submitted.poll() is None:
            for process in psutil.process_iter():
                with suppress(psutil.Error):
                    if role := role_of(process.cmdline()):
                        memory = process.memory_info()
                        peaks[role] = tuple(map(max, peaks[role], (memory.rss, memory.rss - memory.shared)))
            time.sleep(0.2)
    if submitted.returncode != 0:
        sys.exit("The job failed.")
    return peaks


def role_of(command):
    if command and command[0].startswith("ray::Worker"):
        return "worker"
    return "driver" if len(command) > 1 and command[1].endswith("/fpray") else None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, required=True, help="where the weights and the run go")
    parser.add_argument("--blocks", type=int, help="how many of Llama's 32")
    arguments = parser.parse_args()
    if not os.environ.get("FPRAY_SEALED"):
        os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        os.execv(ROOT / "tests" / "cluster" / "nodes" / "sealed", ["sealed", *sys.orig_argv])

    has_gpu = default_device() != "cpu"
    affordable = int((psutil.virtual_memory().available - OTHER_BYTES) / BLOCK_BYTES)
    n_blocks = arguments.blocks or (shapes.BLOCKS if has_gpu else min(max(2, affordable), shapes.BLOCKS))
    hookpoint = f"layers.{n_blocks * 3 // 4 - 1}"
    folder = arguments.folder.resolve() / f"{n_blocks}-blocks"
    if not (folder / "sae" / hookpoint / "cfg.json").exists():
        write_llama(folder / "llama", n_blocks)
        write_sae(folder / "sae" / hookpoint)

    settings = {
        "model.source": folder / "llama",
        "explainer.source": folder / "sae",
        "explainer.hookpoint": hookpoint,
        "explainer.min_explained_variance": "any",
    }
    if not has_gpu:
        os.environ["PYTHONPATH"] = str(ROOT / "tests" / "gpu" / "startup")
        settings |= {"data.limit": PROMPTS_WITHOUT_A_GPU, "evaluation.texts": 1, "evaluation.steps": 2}
        settings |= {"resources.cpus": os.cpu_count()}
    head = {"num_cpus": 0, "num_gpus": 0, "include_dashboard": True, "object_store_memory": OBJECT_STORE_BYTES}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    cluster.add_node(num_cpus=os.cpu_count(), num_gpus=1, object_store_memory=OBJECT_STORE_BYTES)

    out = folder / f"run-{time.strftime('%Y%m%d-%H%M%S')}"
    began = time.monotonic()
    peaks = submit(settings, out)
    print(f"\n{n_blocks} blocks: {time.monotonic() - began:.0f} s from submission to the end.")
    for role, (resident, own) in peaks.items():
        print(f"The {role}'s peak: {resident / 1e9:.2f} GB, or {own / 1e9:.2f} GB without mapped files.")
    results = (
        "SELECT device, dtype, outcome, count(*) AS prompts, avg(n_steps) AS steps, avg(spectral_radius) AS radius"
    )
    print(fpray.open(out).sql(f"{results} FROM traces JOIN experiments USING (experiment) GROUP BY ALL"))


if __name__ == "__main__":
    main()
