"""Try an experiment on a few real inputs, so that it fails at once with the cause, and say how long it will take."""

import time
from dataclasses import replace
from typing import NamedTuple

import torch

from fpray.core.errors import JobError, describe
from fpray.core.seeds import sample_ids
from fpray.core.work import InputRow
from fpray.families.features.explainers.base import Query
from fpray.families.features.properties import Robust, Stable
from fpray.families.features.surroundings import RIVALS, room_around
from fpray.families.features.system import Masking
from fpray.families.features.tracer import FeatureTracer
from fpray.inputs.source import Source
from fpray.recursion.properties import CustomProperty

PROBE_ROWS = 32
TRIED_AT_ONCE = 2
TYPICAL_STEPS = 7
SLOWED_STEPS = 2
"""Under `max_removed`, a trace takes about this many more steps, divided by that share."""
RECURSIONS_PER_CONTROL = {"wrong_target": 1.0, "random_mask": 0.0, "reseed": 0.5, "random_weights": 1.0}
PASSES_PER_ATTACK_STEP = 4
LARGE_MODEL = 5_000_000
"""From this many activations on, one input is enough to time a pass by."""
TIMINGS_OF_LARGE_MODEL = 2
TIMINGS_OF_SMALL_MODEL = 4


class Cost(NamedTuple):
    """What an experiment will take, roughly."""

    seconds: float
    """On one core of this machine."""
    passes_per_explanation: int


def probe_rows(source: Source, n_inputs: int) -> list[InputRow]:
    """A few of the source's first `n_inputs` rows, and always the same ones."""
    return source.read(sample_ids(n_inputs, PROBE_ROWS, 0, "probe"))


def preflight(tracer: FeatureTracer, source: Source, n_inputs: int) -> Cost:
    """Refuse an experiment whose explainer, controls or properties can't work on this model and data."""
    system = first_usable(tracer, probe_rows(source, n_inputs))
    seeds = [subject.seed for subject in system.subjects]
    tracer.explainer.check(Query(system.cut, system.cut.live(), system.target, seeds))
    if "random_weights" in tracer.job.controls and not list(tracer.model.net.parameters()):
        raise JobError("controls: `random_weights` needs a torch module with parameters.")
    _try_properties(tracer, system)

    passes = tracer.explainer.passes(system.cut.width)
    return Cost(seconds_per_pass(system) * _total_passes(tracer, passes, n_inputs), passes)


def first_usable(tracer: FeatureTracer, rows: list[InputRow]) -> Masking:
    """The system of the first of these inputs that can be traced."""
    errors = []
    for start in range(0, len(rows), TRIED_AT_ONCE):
        batches = tracer.batches(rows[start : start + TRIED_AT_ONCE])
        if batches.systems:
            return batches.systems[0]
        errors += batches.errors
    raise JobError(
        f"data.source: none of {len(rows)} inputs tried can be used. Input {errors[0].input_id}: {errors[0].error}."
    )


def _try_properties(tracer: FeatureTracer, system: Masking) -> None:
    for wanted in tracer.properties:
        if isinstance(wanted, Robust | Stable):
            room_around(tracer.model, system.cut.x)
        if isinstance(wanted, Robust) and not wanted.samples and not tracer.model.differentiable:
            raise JobError(
                "properties.samples: the model has no gradient, so with no samples `robust` would search nowhere."
            )
        if isinstance(wanted, CustomProperty):
            observer = replace(tracer.observer, properties=[wanted])
            try:
                observer.observe_paths(system, [[mask] for mask in system.first_masks()])
            except JobError:
                raise
            except Exception as error:
                raise JobError(f"properties: {wanted.source} raised {describe(error)}") from error


def seconds_per_pass(system: Masking) -> float:
    """For one input on one thread, as a worker has it. The first timings pay for setting up, so the least counts."""
    model = system.explainer.model.to("cpu")
    is_large = model.activations >= LARGE_MODEL
    batch_size = 1 if is_large else model.batch_size
    batch = system.cut.x[[0] * batch_size]
    timings = []
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for _ in range(TIMINGS_OF_LARGE_MODEL if is_large else TIMINGS_OF_SMALL_MODEL):
            began = time.thread_time()
            model.logits(batch)
            timings.append(time.thread_time() - began)
    finally:
        torch.set_num_threads(threads)
    return min(timings) / batch_size


def _total_passes(tracer: FeatureTracer, passes_per_explanation: int, n_inputs: int) -> float:
    job = tracer.job
    more_steps = SLOWED_STEPS / job.explainer.max_removed if job.explainer.max_removed else 1
    steps = min(job.max_steps, TYPICAL_STEPS + more_steps)

    passes_per_step = passes_per_explanation + 1
    for wanted in tracer.properties:
        if isinstance(wanted, Robust):
            passes_per_step += wanted.samples + PASSES_PER_ATTACK_STEP * RIVALS * wanted.steps
        if isinstance(wanted, Stable):
            passes_per_step += (wanted.samples + 1) * passes_per_explanation

    more_recursions = sum(RECURSIONS_PER_CONTROL[name] for name in job.controls)
    if "monotone" in job.checks:
        more_recursions += 1
    control_passes_per_step = len(tracer.controlled_ids) * more_recursions * passes_per_explanation
    return steps * (n_inputs * passes_per_step + control_passes_per_step)
