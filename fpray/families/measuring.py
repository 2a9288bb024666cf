"""The plan of a measurement, whichever family takes it."""

from collections.abc import Sequence
from typing import Any

from fpray.core.rows import Table
from fpray.core.work import Program
from fpray.families.plans import Measurement, RunPlan
from fpray.families.settings import MeasurementJob

SAMPLE_SEED = 0
"""Not the job's. All experiments on the same data then have one sample, and can be compared input by input."""


def measurement(
    plan: RunPlan,
    experiment_id: str,
    *,
    stage: str,
    options: Any,
    input_ids: Sequence[int],
    program: Program,
    shard_size: int,
    tables: Sequence[Table],
    query: str,
) -> Measurement:
    """A measurement of these inputs. `options` are the settings that decide its results, and so its id."""
    job = plan.settings
    settings = MeasurementJob(
        kind=job.kind,
        name=f"{plan.name}: {stage}",
        data=job.data,
        seed=job.seed,
        resources=job.resources,
        follows=experiment_id,
        stage=stage,
        options=options,
    )
    of_all_inputs = Measurement.after(
        plan, experiment_id, settings=settings, program=program, shard_size=shard_size, tables=tables, query=query
    )
    return of_all_inputs.on(input_ids)
