"""Whole recursions on one thread: fpray's tuned path against a per-image loop over each library.

    python benchmarks/explainers.py

Prints medians of interleaved repeats, checks that all contenders end at the same masks, and then
measures a worker's peak memory in a real run.
"""

import argparse
import statistics
import tempfile
import threading
import time
from importlib.resources import files

import numpy as np
import psutil
import shap
import torch

import fpray
from fpray.cli.output import write
from fpray.families.features.explainers.base import OneByOne
from fpray.job.experiment import plan
from fpray.job.file import load

DEMO = str(files("fpray.demo") / "demo.yaml")
IMAGES = {"lime": 6, "shap": 4, "lrp": 256}
TARGETS = {"lime": 3, "shap": 12, "lrp": 8}


class EveryClassShap(OneByOne):
    """GradientExplainer as it comes: it has no fixed target, so it explains every class and one is kept."""

    library = None

    def score(self, query):
        self.library = self.library or shap.GradientExplainer(self.model.net, self.background)
        values = self.library.shap_values(query.x, nsamples=self.settings.samples, rseed=query.seeds[0])
        return query.cut.pool(torch.from_numpy(values[..., int(query.target)]))[0]


def set_up(job, name, engine):
    """An experiment of its own, with a model of its own, and the rows for it."""
    (experiment,) = plan(load(job, {"explainer.name": name, "explainer.engine": engine}))
    planned = experiment.plan
    process = planned.start(planned.load("cpu"))
    if engine == "reference":
        # The network as its author built it: in torch's usual layout.
        for tensor in process.model.net.parameters():
            tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return process, planned.source.read(range(IMAGES[name]))


def contenders(job, name):
    """Functions from nothing to the steps of every image."""
    tuned, rows = set_up(job, name, "tuned")
    reference, _ = set_up(job, name, "reference")

    def one_by_one(process):
        return lambda: [step for row in rows for step in process([row])["steps"]]

    found = {"tuned": lambda: tuned(rows)["steps"], "library": one_by_one(reference)}
    if name == "shap":
        plain, _ = set_up(job, name, "reference")
        plain.explainer = EveryClassShap(plain.model, plain.explainer.settings, plain.explainer.background)
        found |= {"library": one_by_one(plain), "library, one class": one_by_one(reference)}
    return found


def race(job, name, repeats):
    runners, seconds, masks = contenders(job, name), {}, {}
    for _ in range(repeats):
        for title, runner in runners.items():
            began = time.perf_counter()
            steps = runner()
            seconds.setdefault(title, []).append(time.perf_counter() - began)
            masks[title] = {step["input_id"]: step["mask"] for step in steps}
    each = {title: 1000 * statistics.median(times) / IMAGES[name] for title, times in seconds.items()}
    for title in list(runners)[1:]:
        same = sum(np.array_equal(mask, masks["tuned"][i]) for i, mask in masks[title].items())
        target = TARGETS[name] if title == "library" else None
        yield name, title, each[title], each["tuned"], each[title] / each["tuned"], target, f"{same} of {IMAGES[name]}"


def peak_worker_memory(job):
    """The most resident memory of any of Ray's processes, shared libraries included, in MB."""
    peak, finished = 0, threading.Event()

    def watch():
        nonlocal peak
        while not finished.wait(0.05):
            for child in psutil.Process().children(recursive=True):
                try:
                    peak = max(peak, child.memory_info().rss)
                except psutil.Error:
                    continue

    threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory() as out:
        fpray.run(job, out, set={"data.limit": 64}, quiet=True)
    finished.set()
    return peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", default=DEMO, help="a features job, for its data and model")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows = [row for name in IMAGES for row in race(arguments.job, name, arguments.repeats)]
    write(["explainer", "against", "its ms per image", "tuned ms", "ratio", "target", "same fixed point"], rows)
    print(f"\nA worker's peak memory: {peak_worker_memory(arguments.job):,.0f} MB (target: under 1,500)")


if __name__ == "__main__":
    main()
