"""Whole recursions on one thread, against the libraries and against the cost of the model itself.

    python benchmarks/speed.py --sae models/sae --vgg models/vgg16/fashion-mnist

Those two folders come from jobs/train-sae.yaml and jobs/train-table1.yaml; without one, its rows are left out.
Times are medians of interleaved repeats. With --runs it also times `fpray run` against a bare process.
"""

import argparse
import copy
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib import import_module
from importlib.resources import files
from typing import Any, NamedTuple

import torch

from fpray.cli.output import write
from fpray.core.swapping import swapped
from fpray.families.features.explainers.base import BackgroundKey
from fpray.job.experiment import plan_run
from fpray.job.file import load
from fpray.models.classifiers.classifier import Classifier
from fpray.runner.shards import shards
from fpray.runner.tabulate import tabulator_for

DEMO = str(files("fpray.demo") / "demo.yaml")
IMAGES = {"lime": 6, "shap": 3, "lrp": 256}
AIMS = {"lime": (6, 3), "shap": (25, 2), "lrp": (20, 3)}
LONG_JOB = {"explainer.name": "shap", "controls": []}
LEAST_AGREEMENT = 0.99
"""In float32 a score at zero can fall either way, for one input in a hundred at most."""


class Lap(NamedTuple):
    """How long some work took, and what it gave."""

    seconds: float
    result: Any


class Comparison(NamedTuple):
    """fpray against one contender. The seconds are those for one input."""

    work: str
    against: str
    its_seconds: float
    our_seconds: float
    aim: float
    same: int
    """For how many of the `compared` inputs the two have the same result."""
    compared: int
    share_in_the_model: float | None = None

    def cells(self):
        """Its row of the table."""
        milliseconds = 1000 * self.its_seconds, 1000 * self.our_seconds
        ratio = self.its_seconds / self.our_seconds
        agreement = f"{self.same} of {self.compared}"
        return self.work, self.against, *milliseconds, ratio, self.aim, agreement, self.share_in_the_model


def timed(work):
    began = time.perf_counter()
    result = work()
    return Lap(time.perf_counter() - began, result)


def set_up(changes):
    """The demo's plan, and all that a worker does with a shard, down to its Arrow tables."""
    experiment, *_ = plan_run(load(DEMO, changes | {"controls": []}))
    program = tabulator_for(experiment).around(experiment.plan.program)
    return experiment.plan, program.start(program.load("cpu"))


def race(contenders, repeats):
    """Each one's median seconds, and its last result."""
    laps = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, work in contenders.items():
            laps[name].append(timed(work))
    return {name: median_of(its_laps) for name, its_laps in laps.items()}


def median_of(laps):
    return Lap(statistics.median(lap.seconds for lap in laps), laps[-1].result)


def share_in_the_model(work):
    """The share of the work's time that goes on the model's passes, forward and backward."""
    laps = []

    def clocked(name):
        method = getattr(Classifier, name)

        def stand_in(*arguments):
            laps.append(timed(partial(method, *arguments)))
            return laps[-1].result

        return swapped(Classifier, name, stand_in)

    with clocked("logits"), clocked("differentiate"):
        whole = timed(work)
    return sum(lap.seconds for lap in laps) / whole.seconds


def as_built(net):
    """A copy of the network as its author has it: not frozen, and with channels first."""
    net = copy.deepcopy(net)
    for weight in net.parameters():
        weight.data = weight.data.clone(memory_format=torch.contiguous_format)
    return net.requires_grad_()


def final_pixels(result, cut):
    """Which pixels of each image are left at its last step."""
    last_masks = {step["input_id"]: step["mask"] for step in result.tables["steps"].to_pylist()}
    states = cut.support(torch.tensor(list(last_masks.values())))
    return (states != 0).any(1)


def features(name, count, repeats, title="small CNN", **changes):
    """One explainer against its library, as that comes and at its best."""
    plan, process = set_up({"explainer.name": name} | changes)
    rows = plan.source.read(range(count))
    tracer = plan.program.start(plan.program.load("cpu"))
    (system,) = tracer.batches(rows).systems
    seeds = [subject.seed for subject in system.subjects]
    inputs = system.cut.x, seeds, tracer.explainer.given.backgrounds.get(BackgroundKey(100))

    library = getattr(import_module("libraries"), name)  # Here, so that a bare process pays for none of them.
    contenders = {
        "fpray": partial(process, rows),
        "loop": partial(library, as_built(tracer.model.net), *inputs, best=False),
        # At their best the libraries get the network frozen, and channels last.
        "best": partial(library, copy.deepcopy(tracer.model.net), *inputs, best=True),
    }
    laps = race(contenders, repeats)
    ours = laps.pop("fpray")
    masks = final_pixels(ours.result, system.cut)
    share = share_in_the_model(contenders["fpray"])
    for (against, theirs), aim in zip(laps.items(), AIMS[name], strict=True):
        yield Comparison(
            work=f"{name}, {title}",
            against=against,
            its_seconds=theirs.seconds / count,
            our_seconds=ours.seconds / count,
            aim=aim,
            same=int((masks == theirs.result).flatten(1).all(1).sum()),
            compared=count,
            share_in_the_model=share,
        )


def bare(start, stop):
    plan, process = set_up(LONG_JOB)
    for ids in shards([range(start, stop)], plan.shard_size):
        process(plan.source.read(ids))


def runs(count, repeats):
    """Each from the start of its processes to their end. Two bare processes show what two cores can give."""

    def complete(*commands):
        started = [subprocess.Popen([sys.executable, *map(str, line)], stdout=subprocess.DEVNULL) for line in commands]
        assert [process.wait() for process in started] == [0] * len(started)

    def through_ray(workers):
        changes = []
        for key, value in (LONG_JOB | {"data.limit": count}).items():
            changes += ["--set", f"{key}={value}"]
        with tempfile.TemporaryDirectory() as out:
            complete(["-m", "fpray", "run", DEMO, "--out", out, "--workers", workers, *changes])

    contenders = {
        "one": lambda: complete([__file__, "--bare", 0, count]),
        "run": lambda: through_ray(1),
        "two": lambda: complete([__file__, "--bare", 0, count // 2], [__file__, "--bare", count // 2, count]),
        "both": lambda: through_ray(2),
    }
    one, run, two, both = (lap.seconds for lap in race(contenders, repeats).values())
    rows = [
        ("bare", one, two, one / two),
        ("fpray run", run, both, run / both),
        ("run over bare", run / one, both / two, None),
    ]
    write([f"SHAP on {count} images", "one, s", "two, s", "gain"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sae", help="a folder from jobs/train-sae.yaml")
    parser.add_argument("--vgg", help="a VGG16 for Fashion-MNIST at 32 px")
    parser.add_argument("--runs", type=int, metavar="IMAGES", help="up to 1,000")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--bare", type=int, nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.bare:
        sys.exit(bare(*arguments.bare))
    rows = [row for name, count in IMAGES.items() for row in features(name, count, arguments.repeats)]
    if arguments.vgg:
        rows += features("lime", 1, arguments.repeats, "VGG16", **{"model.source": arguments.vgg})
    if arguments.sae:
        rows += import_module("sae").on_one_thread(arguments.sae, partial(race, repeats=arguments.repeats))
    columns = ["work", "against", "its ms", "fpray's ms", "ratio", "aim", "same result", "share in the model"]
    write(columns, [row.cells() for row in rows])
    if arguments.runs:
        runs(arguments.runs, arguments.repeats)
    if any(row.same < LEAST_AGREEMENT * row.compared for row in rows):
        sys.exit("The contenders' results differ.")


if __name__ == "__main__":
    main()
