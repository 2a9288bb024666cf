"""A worker's work on one shard of prompts, from its rows to its Arrow tables."""

import gc

from fpray.families import family
from fpray.families.sae.tracer import SaeTracer
from fpray.job.experiment import Experiment
from fpray.job.file import load_for_objects
from fpray.models.device import prepare
from fpray.runner.tabulate import tabulator_for


class Unused:
    """Stands in for the SAE while the job is planned."""

    encode = decode = None


def sae_worker(lm, sae, module, max_steps):
    """The function that a worker would call on each shard, without the control."""
    explainer = {"module": module, "min_explained_variance": "any"}
    job = load_for_objects("sae", {"explainer": explainer, "controls": [], "max_steps": max_steps}, None, {})
    plan = family("sae").plan_objects(job, (lm.net, lm.tokenizer, Unused()), ["-"], None)
    prepare(lm.device.type)
    tracer = SaeTracer(lm, sae, job, job.properties)
    tabulator = tabulator_for(Experiment(plan))
    # As a worker does when it loads a model.
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    return lambda shard: tabulator.of_shard(shard, tracer(shard)).tables
