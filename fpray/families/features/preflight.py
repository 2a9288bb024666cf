"""Try an experiment on a few real inputs, so that it fails at once with the cause, and say how long it will take."""

import time
from collections import defaultdict
from dataclasses import replace

import torch

from fpray.core.errors import JobError, describe
from fpray.core.seeds import sample_ids
from fpray.core.work import Tables
from fpray.families.features.explainers.base import Query
from fpray.families.features.properties import Robust, Stable
from fpray.families.features.surroundings import RIVALS
from fpray.families.features.system import Masking
from fpray.families.features.tracer import Experiment
from fpray.inputs.medium import continuous
from fpray.inputs.source import Source
from fpray.recursion.properties import Custom

CANDIDATES, TRIED = 32, 2
TYPICAL_STEPS = 7
CONTROL_COST = {"wrong_target": 1.0, "random_mask": 0.0, "reseed": 0.5, "random_weights": 1.0}
"""In recursions."""


def preflight(experiment: Experiment, source: Source, n_inputs: int) -> tuple[float, int]:
    """The seconds that the experiment will take on one core of this machine, roughly, and some input's features."""
    system, model = _probe(experiment, source, n_inputs), experiment.model
    live = system.cut.live()
    experiment.explainer.check(Query(system.cut, live, system.target, system.seeds))
    if "random_weights" in experiment.job.controls and not any(True for _ in model.net.parameters()):
        raise JobError("controls: `random_weights` needs a torch module with parameters.")
    if any(isinstance(wanted, Robust | Stable) for wanted in experiment.properties):
        continuous(model.medium, "properties", "`robust` and `stable` are")
    if not model.differentiable and any(isinstance(p, Robust) and not p.samples for p in experiment.properties):
        raise JobError(
            "properties.samples: the model has no gradient, so with no samples `robust` would search nowhere."
        )
    for wanted in (wanted for wanted in experiment.properties if isinstance(wanted, Custom)):
        try:
            replace(experiment.observer, properties=[wanted]).paths(system, [[mask] for mask in live.numpy()])
        except JobError:
            raise
        except Exception as error:
            raise JobError(f"properties: {wanted.source} raised {describe(error)}") from error
    return _seconds_a_pass(system) * _passes(experiment, system, n_inputs), system.cut.width


def _probe(experiment: Experiment, source: Source, n_inputs: int) -> Masking:
    failed: Tables = defaultdict(list)
    rows = source.read(sample_ids(n_inputs, CANDIDATES, 0, "probe"))
    for start in range(0, len(rows), TRIED):
        for _, system in experiment.systems(rows[start : start + TRIED], failed):
            return system
    first = failed["traces"][0]
    raise JobError(
        f"data.source: none of {len(rows)} inputs tried can be used. Input {first['input_id']}: {first['error']}."
    )


def _seconds_a_pass(system: Masking) -> float:
    model, times = system.explainer.model.to("cpu"), []
    count = model.batch_size if model.activations < 5_000_000 else 1
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As a worker has it.
    try:
        for _ in range(2 if count == 1 else 4):  # The first pay for setting up.
            began = time.thread_time()
            model.logits(system.cut.x[[0] * count])
            times.append((time.thread_time() - began) / count)
    finally:
        torch.set_num_threads(threads)
    return min(times)


def _passes(experiment: Experiment, system: Masking, n_inputs: int) -> float:
    job, one = experiment.job, experiment.explainer.passes(system.cut.width)
    steps = min(job.max_steps, TYPICAL_STEPS + 2 / (job.explainer.max_removed or 2))
    each = one + 1
    for wanted in experiment.properties:
        each += wanted.samples + 4 * RIVALS * wanted.steps if isinstance(wanted, Robust) else 0
        each += (wanted.samples + 1) * one if isinstance(wanted, Stable) else 0
    repeats = sum(CONTROL_COST[name] for name in job.controls) + ("monotone" in job.checks)
    return steps * (n_inputs * each + len(experiment.controlled) * repeats * one)
