"""Later stages that work on stored results: when they run, when they are out of date, and what they read."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
import pyarrow as pa

from fpray.analysis.connection import OpenedRun, connect
from fpray.core.seeds import derive
from fpray.families.plans import LaterStage, Measurement, RunPlan
from fpray.job.experiment import Experiment
from fpray.runner.stored import StoredResults
from fpray.store.manifest import Manifest
from fpray.store.views import Connection


def reads_results(plan: RunPlan) -> TypeGuard[LaterStage]:
    """Is it a later stage that works on what the run has stored?"""
    return isinstance(plan, LaterStage) and plan.query is not None


def in_rounds(experiments: Sequence[Experiment[RunPlan]]) -> list[list[Experiment[RunPlan]]]:
    """First all work that needs only its inputs, and then the stages that read its results."""
    first = [experiment for experiment in experiments if not reads_results(experiment.plan)]
    second = [experiment for experiment in experiments if reads_results(experiment.plan)]
    return [one_round for one_round in (first, second) if one_round]


def outdated(experiments: Sequence[Experiment[RunPlan]], manifest: Manifest) -> list[str]:
    """The ids of the stages that have read results which are about to change."""
    changing = set()
    for experiment in experiments:
        plan = experiment.plan
        if manifest.missing(experiment.id) and not reads_results(plan):
            changing.add(plan.follows if isinstance(plan, LaterStage) else experiment.id)

    ids = []
    for experiment in experiments:
        plan = experiment.plan
        if isinstance(plan, Measurement):  # It reads the recursion's rows, and no other stage's.
            if manifest.missing(plan.follows):
                ids.append(experiment.id)
        elif reads_results(plan) and plan.follows in changing:
            ids.append(experiment.id)
    return ids


def stored_results(stages: Sequence[LaterStage], run: OpenedRun) -> list[StoredResults]:
    """Run each stage's query on the run as it stands."""
    with connect([run]) as connection:
        connection.execute("SET arrow_large_buffer_size = true")
        return [_stored_results(stage, connection) for stage in stages]


def _stored_results(stage: LaterStage, connection: Connection) -> StoredResults:
    if isinstance(stage, Measurement):
        parameters = {"inputs": list(stage.input_ids), **stage.parameters}
        stored = _query(stage, connection, parameters, stage.input_ids)
        return StoredResults(stage.source, stored, np.arange(stage.n_inputs))

    # In a random order any stretch is a fair sample, even of data that is sorted by class.
    order = np.random.RandomState(derive(stage.settings.seed, "shuffled")).permutation(stage.n_inputs)
    return StoredResults(stage.source, _query(stage, connection, {}, range(stage.n_inputs)), order)


def _query(stage: LaterStage, connection: Connection, parameters: dict[str, Any], input_ids: Sequence[int]) -> pa.Table:
    assert stage.query is not None
    relation = connection.sql(stage.query, params={"experiment": stage.follows, **parameters})
    stored = relation.to_arrow_table().combine_chunks()
    if not np.array_equal(stored["input_id"], input_ids):
        raise AssertionError("A stage's query must give exactly one row for each input.")
    return stored
