"""Later stages that work on stored results: when they run, when they are out of date, and what they read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeGuard

import numpy as np
import pyarrow as pa

from fpray.analysis.connection import OpenedRun, connect
from fpray.core.rows import Integers
from fpray.core.seeds import derive
from fpray.core.work import InputRow, Reader
from fpray.families.plans import LaterStage, Measurement, RunPlan
from fpray.job.experiment import Experiment
from fpray.store.manifest import Manifest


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


@dataclass(frozen=True)
class StoredResults:
    """A stage's inputs, with what the run has stored of each as its `columns`. Its `id` is its place in `order`."""

    source: Reader
    stored: pa.Table
    """A row for each input, in the order of their ids."""
    order: Integers
    """The rows of `stored`, as the stage takes them."""

    @classmethod
    def of(cls, stage: LaterStage, run: OpenedRun) -> Self:
        """Run the stage's query on the run as it stands."""
        if isinstance(stage, Measurement):
            parameters = {"inputs": list(stage.input_ids), **stage.parameters}
            stored = _query(stage, run, parameters, stage.input_ids)
            return cls(stage.source, stored, np.arange(stage.n_inputs))

        # In a random order any stretch is a fair sample, even of data that is sorted by class.
        order = np.random.RandomState(derive(stage.settings.seed, "shuffled")).permutation(stage.n_inputs)
        return cls(stage.source, _query(stage, run, {}, range(stage.n_inputs)), order)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        """The rows at these places of the order."""
        stored = self.stored.take(np.sort(self.order[list(ids)]))
        rows = []
        for i, source_row in enumerate(self.source.read(stored["input_id"].to_pylist())):
            columns = {name: _plain(stored[name][i]) for name in stored.column_names}
            rows.append(InputRow(ids[i], source_row.input, columns))
        return rows


def _query(stage: LaterStage, run: OpenedRun, parameters: dict[str, Any], input_ids: Sequence[int]) -> pa.Table:
    assert stage.query is not None
    with connect([run]) as connection:
        connection.execute("SET arrow_large_buffer_size = true")
        relation = connection.sql(stage.query, params={"experiment": stage.follows, **parameters})
        stored = relation.to_arrow_table().combine_chunks()
    if not np.array_equal(stored["input_id"], input_ids):
        raise AssertionError("A stage's query must give exactly one row for each input.")
    return stored


def _plain(cell: pa.Scalar) -> Any:
    """A list stays an array, which is far smaller than Python's."""
    if isinstance(cell, pa.ListScalar) and cell.is_valid:
        return cell.values.to_numpy(zero_copy_only=False)
    return cell.as_py()
