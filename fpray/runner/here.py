"""Work in the calling process, with no Ray and no files."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from fpray.analysis.connection import OpenedRun
from fpray.core.errors import JobError, describe, out_of_memory
from fpray.core.work import InputRow, Reader
from fpray.families.plans import Plan, RunPlan
from fpray.job.experiment import Experiment
from fpray.runner.resume import entry_for
from fpray.runner.shards import shards
from fpray.runner.stages import reads_results, stored_results
from fpray.runner.tabulate import tabulator_for
from fpray.store.manifest import Commit, Manifest
from fpray.store.writer import Result


def trace_here(experiments: Sequence[Experiment[RunPlan]], device: Any) -> tuple[Manifest, dict[str, pa.Table]]:
    """The tables of an experiment and of the measurements that follow it, and the manifest that a run would have."""
    recursion = experiments[0].plan
    model = recursion.program.load(_usable_device(device or recursion.program.held_on))
    manifest = Manifest(recursion.settings.kind)
    tables: dict[str, pa.Table] = {}
    for experiment in experiments:
        plan = experiment.plan
        reader: Reader = plan.source
        if reads_results(plan):
            (reader,) = stored_results([plan], OpenedRun.in_memory(manifest, tables))
        tabulator = tabulator_for(experiment)
        process = tabulator.around(plan.program).start(model)
        results = []
        for ids in shards([range(plan.n_inputs)], plan.shard_size):
            results += _in_pieces(process, reader.read(ids))
        results.append(tabulator.of_experiment(plan.own_rows))

        for name, schema in tabulator.schemas.items():
            pieces = [result.tables[name] for result in results if name in result.tables]
            tables[name] = pa.concat_tables([schema.empty_table(), *pieces])
        errors = sum(result.errors for result in results)
        manifest.experiments[experiment.id] = entry_for(experiment)
        manifest.schemas |= tabulator.schemas
        manifest.commits.append(Commit(experiment.id, ranges=[(0, plan.n_inputs)], errors=errors, time=0, parts={}))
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


def _in_pieces(process: Callable[[list[InputRow]], Result], rows: list[InputRow]) -> list[Result]:
    """A shard that doesn't fit into memory is halved, as it would be in a run."""
    try:
        return [process(rows)]
    except (RuntimeError, MemoryError) as error:
        if not out_of_memory(error) or len(rows) == 1:
            raise
    middle = len(rows) // 2
    return _in_pieces(process, rows[:middle]) + _in_pieces(process, rows[middle:])


def _usable_device(asked: Any) -> str:
    """By default a GPU, if there is one."""
    import torch

    from fpray.models.device import default_device

    if not asked:
        return default_device()
    try:
        torch.zeros(1, device=asked)
    except (RuntimeError, AssertionError) as error:
        raise JobError(f"device: torch finds no GPU for `{asked}`. {describe(error).splitlines()[0]}") from None
    return "cpu" if torch.device(asked).type == "cpu" else str(asked)
