"""Does ablating the latents that `drivers` names stop or delay a divergence more than ablating as many others?

    python benchmarks/saes/ablation.py runs/sae-corpus models/pythia-saes

The run is that of jobs/sae-corpus.yaml, and the ablations are tried on texts that it lacks. Only the recursion runs,
as scoring its states would change no outcome.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from train import LATENTS, LONGEST_TEXT, MODEL, activations, fortunes
from transformers import AutoTokenizer

import fpray
from fpray.cli.output import write
from fpray.families.sae.settings import Autoencoding
from fpray.families.sae.sources.files import find_in_files
from fpray.families.sae.system import Reconstructing, first_activation
from fpray.recursion.loop import recurse

TEXTS = 200
TOKENS = 1000
RANDOM_DRAWS = 10
COMMONEST = """
SELECT latent FROM (SELECT unnest(latents) AS latent FROM steps WHERE experiment = ? AND step = 1)
GROUP BY latent ORDER BY count(*) DESC, latent LIMIT ?
"""


def starts_by_layer():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    texts = [tokens[:LONGEST_TEXT] for tokens in tokenizer(fortunes()[-TEXTS:], add_special_tokens=False)["input_ids"]]
    for layer, z in activations(texts, tokenizer.bos_token_id):
        drawn = np.random.RandomState(0).permutation(len(z))[:TOKENS]
        yield layer, [first_activation(vector) for vector in z[drawn].numpy()]


def fate(sae, latents, starts, max_steps):
    """The share that diverges, and the mean step at which it does, where one that doesn't counts as `max_steps`."""
    traces = recurse(Reconstructing(sae.without(latents), torch.device("cpu")), starts, max_steps)
    steps = [trace.diverged_step for trace in traces]
    return np.mean([step is not None for step in steps]), np.mean([step or max_steps for step in steps])


def in_words(diverged, steps):
    return f"{diverged:.1%}, {steps:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("saes")
    arguments = parser.parse_args()
    run = fpray.open(arguments.run)
    drivers = run.sql("drivers").select("name", "latent").fetchall()
    all_starts = dict(starts_by_layer())

    rows = []
    for experiment, name, written in run.sql("SELECT experiment, name, settings FROM experiments").fetchall():
        settings = json.loads(written)
        hookpoint = settings["explainer"]["hookpoint"]
        found, _ = find_in_files(arguments.saes, Autoencoding(hookpoint=hookpoint), Path())
        starts = all_starts[int(hookpoint.rpartition("-")[2])]

        named = [latent for its_name, latent in drivers if its_name == name]
        commonest = [latent for (latent,) in run.sql(COMMONEST, [experiment, len(named)]).fetchall()]
        draws = [
            np.random.RandomState(seed).permutation(LATENTS)[: len(named)].tolist() for seed in range(RANDOM_DRAWS)
        ]
        sae = found.load()
        fates = [fate(sae, latents, starts, settings["max_steps"]) for latents in ([], named, commonest, *draws)]
        of_draws = np.array(fates[-RANDOM_DRAWS:])
        best_draw = (of_draws[:, 0].min(), of_draws[:, 1].max())
        shown = [*fates[:-RANDOM_DRAWS], of_draws.mean(0), best_draw]
        rows.append([hookpoint, *(in_words(*one) for one in shown)])
    print("The share that diverges, and the mean steps until then, with these latents ablated:\n")
    write(["SAE", "none", "the drivers", "the commonest", "random, mean", "random, best"], rows)


if __name__ == "__main__":
    main()
