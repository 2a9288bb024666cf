"""The part of `verify` that takes a run's measurements again, from the traces that it has stored."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.dataset as ds

from fpray.analysis.connection import OpenedRun
from fpray.cluster.events import Done, Failed
from fpray.core.work import Reader, Record, Work
from fpray.families.plans import Measurement
from fpray.job.experiment import Experiment
from fpray.runner.differences import first_difference
from fpray.runner.shards import shards
from fpray.runner.stages import stored_results
from fpray.runner.tabulate import tabulator_for

if TYPE_CHECKING:
    from fpray.cluster.scheduler import Scheduler


def remeasure(
    stages: Sequence[Experiment[Measurement]], chosen: dict[str, list[int]], run: OpenedRun, scheduler: "Scheduler"
) -> list[Record]:
    """A row for each input whose stored measurement differs. `chosen` has places in each stage's sample."""
    by_id = {stage.id: stage for stage in stages}
    plans = [stage.plan.on([stage.plan.input_ids[place] for place in chosen[stage.id]]) for stage in stages]
    readers = stored_results(plans, run)
    works = [_work(stage, plan, reader) for stage, plan, reader in zip(stages, plans, readers, strict=True)]
    failures: list[Record] = []
    for event in scheduler.execute(works):
        if isinstance(event, Done):
            tables = event.result.tables
            places = chosen[event.key][event.ids.start : event.ids.stop]
        elif isinstance(event, Failed):
            tables = tabulator_for(by_id[event.key]).of_failure(event.row, event.cause).tables
            places = [chosen[event.key][event.row.id]]
        else:
            continue
        failures += _differences(by_id[event.key].plan, places, tables, run)
    return failures


def _work(stage: Experiment[Measurement], plan: Measurement, reader: Reader) -> Work:
    """`plan` is the stage's own, on the chosen inputs."""
    work = stage.work(shards([range(plan.n_inputs)], plan.shard_size))
    program = tabulator_for(stage).around(plan.program)
    return replace(work, program=program, reader=reader, proven=True)


def _differences(
    plan: Measurement, places: Sequence[int], replayed_tables: dict[str, pa.Table], run: OpenedRun
) -> Iterator[Record]:
    input_ids = [plan.input_ids[place] for place in places]
    of_these_inputs = (ds.field("experiment") == plan.follows) & ds.field("input_id").isin(input_ids)
    problems: dict[int, str] = {}
    for table in plan.tables:
        stored = _by_input(run.tables[table.name].filter(of_these_inputs).to_table())
        replayed = _by_input(replayed_tables.get(table.name, pa.table({})))
        for input_id, rows in stored.items():
            claims_nothing = rows[0].get("error") is not None
            problem = None if claims_nothing else first_difference(table.row_type, rows, replayed[input_id])
            if problem:
                problems.setdefault(input_id, problem)
    for input_id, problem in sorted(problems.items()):
        yield {"name": plan.name, "input_id": input_id, "certified": None, "problem": problem}


def _by_input(table: pa.Table) -> dict[int, list[Record]]:
    grouped = defaultdict(list)
    for row in table.to_pylist():
        grouped[row["input_id"]].append(row)
    return grouped
