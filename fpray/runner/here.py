"""Work in the calling process, with no Ray and no files."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from fpray.core.errors import JobError
from fpray.families.plans import Plan, RunPlan
from fpray.job.experiment import Experiment
from fpray.runner.resume import entry_for
from fpray.runner.shards import shards
from fpray.runner.tabulate import tabulator_for
from fpray.store.manifest import Commit, Manifest


def trace_here(experiment: Experiment[RunPlan], device: Any) -> tuple[Manifest, dict[str, pa.Table]]:
    """All of an experiment's tables, and the manifest that a run of it would have."""
    plan = experiment.plan
    tabulator = tabulator_for(experiment)
    program = tabulator.around(plan.program)
    process = program.start(program.load(_usable_device(device)))
    results = [process(plan.source.read(ids)) for ids in shards([range(plan.n_inputs)], plan.shard_size)]
    results.append(tabulator.of_experiment(plan.own_rows))

    tables = {}
    for name, schema in tabulator.schemas.items():
        pieces = [result.tables[name] for result in results if name in result.tables]
        tables[name] = pa.concat_tables([schema.empty_table(), *pieces])
    errors = sum(result.errors for result in results)
    everything = Commit(experiment.id, ranges=[(0, plan.n_inputs)], errors=errors, time=0, parts={})
    manifest = Manifest(plan.settings.kind, {experiment.id: entry_for(experiment)}, tabulator.schemas, [everything])
    return manifest, tables


def try_here(experiments: Sequence[Experiment[Plan]]) -> None:
    """Set up the work that planning could not try, as a worker would. A sweep on one model loads it once."""
    model_key = model = None
    for experiment in experiments:
        program = experiment.plan.program
        if not program.untried:
            continue
        if program.model_key != model_key:
            model = None  # Two may not fit in memory.
            model = program.load(_usable_device(None))
            model_key = program.model_key
        program.start(model)


def _usable_device(asked: Any) -> str:
    """By default a GPU, if there is one."""
    import torch

    if not asked:
        return "cuda" if torch.cuda.is_available() else "cpu"
    device = str(asked)
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise JobError(f"device: torch finds no GPU for `{device}`.")
    return device
