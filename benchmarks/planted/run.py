"""Is the verdict right where the truth is known? Ten planted models, and a wrong target on three data sets.

    python benchmarks/planted/run.py

MNIST and CIFAR-10 are downloaded, unless --mnist and --cifar10 name files. It exits with 1 if an aim is missed.
"""

import argparse
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from importlib.resources import files
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import planting
import torch
from contest import ahead_of_the_truth, contest, correlation, informative_though_blind
from wrong_target import aim

from fpray.cli.output import write
from fpray.inputs.image.decoding import decode
from fpray.inputs.image.source import open_images
from fpray.inputs.settings import Data
from fpray.models.classifiers.architectures import small_cnn

HELD_OUT = ("mnist roaming", "perceptron")
"""Nothing in the measure was chosen by its results on these."""
PATCHED = ("cifar10 fixed", "cifar10 roaming", "fashion-mnist fixed", "fashion-mnist roaming", "mnist fixed")
MODELS = (*PATCHED, "trigger word", "table", "flags", *HELD_OUT)
WITHOUT_IMAGES = {
    "trigger word": planting.trigger_model,
    "table": planting.table_model,
    "flags": planting.flags_model,
    "perceptron": planting.perceptron_model,
}
SEEDS = (0, 1, 2)
MEASURES = ("lift", "certified", "deletion", "insertion")
LEAST_CORRELATION = 0.8
MOST_WRONG_SUFFICIENT = 0.05
MOST_IMAGES = 8000
AIMED_IMAGES = 100
AIMED_EXPLAINERS = ({"name": "lrp"}, {"name": "lime", "samples": 300})
DONOR_IMAGES = 200


def read_images(source):
    """The first images of a source in [0, 1], and their labels."""
    opened = open_images(Data(source=source), Path.cwd(), default_split="train")
    rows = opened.read(range(min(len(opened), MOST_IMAGES)))
    images = np.stack([decode(row.input, None, "resize") for row in rows])
    return torch.from_numpy(images), torch.tensor([row.columns["label"] for row in rows])


def run_contest(name, seed, sources, n_inputs):
    torch.set_num_threads(1)
    if name in WITHOUT_IMAGES:
        planted = WITHOUT_IMAGES[name](n_inputs, seed)
    else:
        data_set, placing = name.split()
        images, _ = read_images(sources[data_set])
        planted = planting.patch_model(images, n_inputs, seed, roaming=placing == "roaming")
    entrants = contest(planted, seed, curves=True)
    print(f"{name}, seed {seed}: done", file=sys.stderr)
    return entrants


def run_wrong_targets(data_set, source):
    """The rows of one data set, on a small CNN that is trained on all but its first images."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    images, labels = read_images(source)
    net = small_cnn(images.shape[1:], int(labels.max()) + 1)

    def batch():
        chosen = torch.randint(DONOR_IMAGES, len(images), (planting.BATCH,))
        return net(images[chosen]), labels[chosen]

    planting.train(net, batch)
    held_out = images[:DONOR_IMAGES]
    accuracy = float((net(held_out).argmax(1) == labels[:DONOR_IMAGES]).double().mean())
    rows = []
    for explainer in AIMED_EXPLAINERS:
        wrong = aim(net, held_out, AIMED_IMAGES, explainer, seed=0, wrong=True)
        right = aim(net, held_out, AIMED_IMAGES, explainer, seed=0, wrong=False)
        rows.append((data_set, accuracy, explainer["name"], wrong.reached, wrong.sufficient, right.sufficient))
    return rows


def print_entrants(name, contests):
    """Means over the seeds."""
    rows = []
    for entrants in zip(*contests, strict=True):
        means = [np.mean([getattr(entrant, measure) for entrant in entrants]) for measure in ("iou", *MEASURES)]
        verdicts = ", ".join(dict.fromkeys(entrant.verdict for entrant in entrants))
        rows.append((entrants[0].name, *(f"{mean:.2f}" for mean in means), verdicts))
    print(f"\n{name}: accuracy {min(entrants[0].accuracy for entrants in contests):.2f} or more")
    write(["explainer", "IoU", *MEASURES, "verdicts"], rows)


def print_aims(title, by_model):
    """Returns whether the aims are met on these models."""
    rows = []
    correlations = []
    faults = []
    for name, contests in by_model.items():
        means = [np.mean([correlation(entrants, measure) for entrants in contests]) for measure in MEASURES]
        sighted = [[entrant for entrant in entrants if entrant.sort != "blind"] for entrants in contests]
        means.append(np.mean([correlation(entrants, "lift") for entrants in sighted]))
        fooling = [fooler for entrants in contests for fooler in informative_though_blind(entrants)]
        ahead = [leader for entrants in contests for leader in ahead_of_the_truth(entrants)]
        rows.append(
            (name, *(f"{mean:.2f}" for mean in means), ", ".join(fooling) or "none", ", ".join(ahead) or "none")
        )
        correlations.append(means)
        faults += fooling + ahead
    overall = np.mean(correlations, axis=0)
    rows.append(("mean", *(f"{mean:.2f}" for mean in overall), None, None))
    print(f"\n{title}: Spearman's correlation with IoU. For deletion, -1 is best.")
    write(["model", *MEASURES, "lift, without the blind", "blind but informative", "ahead of the truth"], rows)
    return not faults and overall[0] >= LEAST_CORRELATION


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mnist", default="mnist")
    parser.add_argument("--cifar10", default="cifar10")
    parser.add_argument("--fashion-mnist", default=str(files("fpray.demo") / "fashion-mnist-1000.parquet"))
    parser.add_argument("--inputs", type=int, default=50, help="for each planted model and seed")
    arguments = parser.parse_args()
    sources = {"mnist": arguments.mnist, "fashion-mnist": arguments.fashion_mnist, "cifar10": arguments.cifar10}

    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        running = defaultdict(list)
        for name in MODELS:
            running[name] = [pool.submit(run_contest, name, seed, sources, arguments.inputs) for seed in SEEDS]
        aiming = [pool.submit(run_wrong_targets, data_set, source) for data_set, source in sources.items()]
        by_model = {name: [future.result() for future in futures] for name, futures in running.items()}
        aimed_rows = [row for future in aiming for row in future.result()]

    for name, contests in by_model.items():
        print_entrants(name, contests)
    tuned_on = {name: contests for name, contests in by_model.items() if name not in HELD_OUT}
    are_met = [print_aims("Tuned on", tuned_on), print_aims("Held out", {name: by_model[name] for name in HELD_OUT})]

    print("\nA wrong target")
    write(["data", "accuracy", "explainer", "reached", "sufficient", "right class sufficient"], aimed_rows)
    are_met += [sufficient <= MOST_WRONG_SUFFICIENT for *_, sufficient, _ in aimed_rows]
    sys.exit(0 if all(are_met) else 1)


if __name__ == "__main__":
    main()
