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
from functools import partial, wraps
from importlib import import_module
from importlib.resources import files
from unittest.mock import patch

import torch

from fpray.cli.output import write
from fpray.job.experiment import plan
from fpray.job.file import load
from fpray.models.classifiers.classifier import Classifier
from fpray.runner.run import shards
from fpray.runner.tabulate import Tabulator

DEMO = str(files("fpray.demo") / "demo.yaml")
IMAGES = {"lime": 6, "shap": 3, "lrp": 256}
AIMS = {"lime": (6, 3), "shap": (25, 2), "lrp": (20, 3)}
LONG_JOB = {"explainer.name": "shap", "controls": []}


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def set_up(changes):
    """All that a worker does with a shard, down to its Arrow tables."""
    (experiment,) = plan(load(DEMO, changes | {"controls": []}))
    planned = experiment.plan
    return planned, Tabulator.of(experiment).around(planned.start, planned.load("cpu"))


def race(contenders, repeats):
    """Each one's median seconds, and its last result."""
    laps = [{name: timed(work) for name, work in contenders.items()} for _ in range(repeats)]
    return {name: (statistics.median(lap[name][0] for lap in laps), laps[-1][name][1]) for name in contenders}


def share_in_the_model(work):
    spent = []

    def clocked(method):
        return wraps(method)(lambda *arguments: spent.append(lap := timed(partial(method, *arguments))) or lap[1])

    with patch.multiple(Classifier, logits=clocked(Classifier.logits), differentiate=clocked(Classifier.differentiate)):
        seconds, _ = timed(work)
    return sum(lap[0] for lap in spent) / seconds


def features(name, count, repeats, title="small CNN", **changes):
    planned, process = set_up({"explainer.name": name} | changes)
    rows, experiment = planned.source.read(range(count)), planned.start(planned.load("cpu"))
    ((_, system),) = experiment.systems(rows, {"traces": []})
    # The loop gets the network as its author built it. At their best the libraries get it frozen, and channels last.
    net = copy.deepcopy(experiment.model.net)
    for weight in net.parameters():
        weight.data = weight.data.clone(memory_format=torch.contiguous_format)
    given = system.cut.x, system.seeds, experiment.explainer.given.backgrounds.get(100)
    library = getattr(import_module("libraries"), name)  # Here, so that a bare process pays for none of them.
    contenders = {
        "fpray": partial(process, rows),
        "loop": partial(library, net.requires_grad_(), *given, best=False),
        "best": partial(library, copy.deepcopy(experiment.model.net), *given, best=True),
    }
    found = race(contenders, repeats)
    ours, result = found.pop("fpray")
    last = {step["input_id"]: step["mask"] for step in result.tables["steps"].to_pylist()}
    masks = (system.cut.support(torch.tensor(list(last.values()))) != 0).any(1)
    share = share_in_the_model(contenders["fpray"])
    for (against, (seconds, theirs)), aim in zip(found.items(), AIMS[name], strict=True):
        same = int((masks == theirs).flatten(1).all(1).sum())
        yield (
            f"{name}, {title}",
            against,
            1000 * seconds / count,
            1000 * ours / count,
            seconds / ours,
            aim,
            f"{same} of {count}",
            share,
        )


def bare(start, stop):
    planned, process = set_up(LONG_JOB)
    for ids in shards([range(start, stop)], planned.shard_size):
        process(planned.source.read(ids))


def runs(count, repeats):
    """Each from the start of its processes to their end. Two bare processes show what two cores can give."""

    def complete(*commands):
        started = [subprocess.Popen([sys.executable, *map(str, line)], stdout=subprocess.DEVNULL) for line in commands]
        assert [process.wait() for process in started] == [0] * len(started)

    def through_ray(workers):
        changes = [
            word for key, value in (LONG_JOB | {"data.limit": count}).items() for word in ("--set", f"{key}={value}")
        ]
        with tempfile.TemporaryDirectory() as out:
            complete(["-m", "fpray", "run", DEMO, "--out", out, "--workers", workers, *changes])

    contenders = {
        "one": lambda: complete([__file__, "--bare", 0, count]),
        "run": lambda: through_ray(1),
        "two": lambda: complete([__file__, "--bare", 0, count // 2], [__file__, "--bare", count // 2, count]),
        "both": lambda: through_ray(2),
    }
    one, run, two, both = (median for median, _ in race(contenders, repeats).values())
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
    write(["work", "against", "its ms", "fpray's ms", "ratio", "aim", "same result", "share in the model"], rows)
    if arguments.runs:
        runs(arguments.runs, arguments.repeats)
    # In float32 a score at zero can fall either way, for one input in a hundred at most.
    if any(same < 0.99 * count for same, count in (map(int, row[6].split(" of ")) for row in rows)):
        sys.exit("The contenders' results differ.")


if __name__ == "__main__":
    main()
