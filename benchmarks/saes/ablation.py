"""Does ablating the latents that `drivers` names stop or delay a divergence more than ablating as many others?

    python benchmarks/saes/ablation.py runs/sae-corpus models/pythia-saes

The run is that of jobs/sae-corpus.yaml, and the ablations are tried on texts that it lacks. Only the recursion runs,
as scoring its states would change no outcome.
"""

import argparse
import json
from itertools import groupby
from pathlib import Path

import numpy as np
from train import LATENTS, LONGEST_TEXT, MODEL, activations, fortunes
from transformers import AutoTokenizer

import fpray
from fpray.cli.output import write
from fpray.families.sae.drivers import drivers
from fpray.families.sae.escape import escapes
from fpray.families.sae.settings import Autoencoding
from fpray.families.sae.sources.files import find_in_files
from fpray.families.sae.system import Reconstructing

TEXTS = 200
TOKENS = 500
RANDOM_DRAWS = 10
TOKENS_WITH_THEIR_OWN = 200
COMMONEST = """
SELECT latent FROM (SELECT unnest(latents) AS latent FROM steps WHERE experiment = ? AND step = 1)
GROUP BY latent ORDER BY count(*) DESC, latent LIMIT ?
"""


def starts_by_layer():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    texts = [tokens[:LONGEST_TEXT] for tokens in tokenizer(fortunes()[-TEXTS:], add_special_tokens=False)["input_ids"]]
    for layer, z in activations(texts, tokenizer.bos_token_id):
        drawn = np.random.RandomState(0).permutation(len(z))[:TOKENS]
        yield layer, z[drawn]


def traced_without(sae, latents, starts, max_steps):
    return Reconstructing(sae.without(latents), starts).run(max_steps)


def fate(traces, max_steps):
    """The share that diverges, and the mean step at which it does, where one that doesn't counts as `max_steps`."""
    steps = [trace.diverged_step for trace in traces]
    return np.mean([step is not None for step in steps]), np.mean([step or max_steps for step in steps])


def for_all_tokens(sae, named, commonest, starts, max_steps):
    """The fates with nothing ablated, the named latents, the commonest, and random ones: on average, and at best."""
    draws = [np.random.RandomState(seed).permutation(LATENTS)[: len(named)].tolist() for seed in range(RANDOM_DRAWS)]
    choices = [[], named, commonest, *draws]
    fates = [fate(traced_without(sae, latents, starts, max_steps), max_steps) for latents in choices]
    of_draws = np.array(fates[-RANDOM_DRAWS:])
    best_draw = (of_draws[:, 0].min(), of_draws[:, 1].max())
    return [*fates[:-RANDOM_DRAWS], of_draws.mean(0), best_draw]


def for_each_token(sae, starts, max_steps):
    """The fates of tokens that have drivers: as they are, without their own, and without as many of their latents."""
    system = Reconstructing(sae, starts, stored=LATENTS)
    traces = system.run(max_steps)
    diverged = [row for row, trace in enumerate(traces) if trace.diverged_step][:TOKENS_WITH_THEIR_OWN]
    all_drivers = drivers(sae, escapes(sae, system, traces, diverged), range(len(traces)))
    stream = np.random.RandomState(0)
    untouched, without_drivers, without_random = [], [], []
    for row, its_drivers in groupby(all_drivers, key=lambda driver: driver.input_id):
        named = [driver.latent for driver in its_drivers]
        ever_active = np.unique(np.concatenate([state.latents for state in traces[row].path[1:]]))
        others = stream.permutation(ever_active)[: len(named)]
        untouched.append(traces[row])
        without_drivers += traced_without(sae, named, starts[row : row + 1], max_steps)
        without_random += traced_without(sae, others.tolist(), starts[row : row + 1], max_steps)
    return len(untouched), [fate(traces, max_steps) for traces in (untouched, without_drivers, without_random)]


def in_words(fates):
    return [f"{diverged:.1%}, {steps:.1f}" for diverged, steps in fates]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("saes")
    arguments = parser.parse_args()
    run = fpray.open(arguments.run)
    named_by_run = run.sql("drivers").select("name, latent").fetchall()
    all_starts = dict(starts_by_layer())

    for_all = []
    for_each = []
    for experiment, name, written in run.sql("SELECT experiment, name, settings FROM experiments").fetchall():
        settings = json.loads(written)
        hookpoint = settings["explainer"]["hookpoint"]
        found, _ = find_in_files(arguments.saes, Autoencoding(hookpoint=hookpoint), Path())
        sae = found.load()
        starts = all_starts[int(hookpoint.rpartition("-")[2])]

        named = [latent for its_name, latent in named_by_run if its_name == name]
        commonest = [latent for (latent,) in run.sql(COMMONEST, [experiment, len(named)]).fetchall()]
        for_all.append([hookpoint, *in_words(for_all_tokens(sae, named, commonest, starts, settings["max_steps"]))])
        n_tokens, fates = for_each_token(sae, starts, settings["max_steps"])
        for_each.append([hookpoint, n_tokens, *in_words(fates)])

    print("The share that diverges, and the mean steps until then, with these latents ablated for all tokens:\n")
    write(["SAE", "none", "the drivers", "the commonest", "random, mean", "random, best"], for_all)
    print("\nThe same with latents that are chosen for each token:\n")
    write(["SAE", "tokens", "none", "its drivers", "random ones of its trace"], for_each)


if __name__ == "__main__":
    main()
