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
from fpray.families.plans import LaterStage, RunPlan
from fpray.job.experiment import Experiment
from fpray.store.folder import Folder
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
    return [
        experiment.id
        for experiment in experiments
        if reads_results(experiment.plan) and experiment.plan.follows in changing
    ]


@dataclass(frozen=True)
class ShuffledResults:
    """A stage's inputs in a random order, each with what the run has stored of it as its `columns`.

    Any stretch is a fair sample, even of data that is sorted by class. A row's `id` is its place in that order.
    """

    source: Reader
    order: Integers
    stored: pa.Table
    """A row for each input, by its id."""

    @classmethod
    def of(cls, stage: LaterStage, folder: Folder, manifest: Manifest) -> Self:
        """Run the stage's query on the folder as it stands."""
        assert stage.query is not None
        with connect([OpenedRun.in_folder(folder, manifest)]) as connection:
            connection.execute("SET arrow_large_buffer_size = true")
            relation = connection.sql(stage.query, params={"experiment": stage.follows})
            stored = relation.to_arrow_table().combine_chunks()
        if not np.array_equal(stored["input_id"], np.arange(stage.n_inputs)):
            raise AssertionError("A stage's query must give exactly one row for each input.")
        order = np.random.RandomState(derive(stage.settings.seed, "shuffled")).permutation(stage.n_inputs)
        return cls(stage.source, order, stored)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        """The rows at these places of the order."""
        input_ids = np.sort(self.order[list(ids)]).tolist()
        stored = self.stored.take(input_ids)
        rows = []
        for i, source_row in enumerate(self.source.read(input_ids)):
            columns = {name: _plain(stored[name][i]) for name in stored.column_names}
            rows.append(InputRow(ids[i], source_row.input, columns))
        return rows


def _plain(cell: pa.Scalar) -> Any:
    """A list stays an array, which is far smaller than Python's."""
    if isinstance(cell, pa.ListScalar) and cell.is_valid:
        return cell.values.to_numpy(zero_copy_only=False)
    return cell.as_py()
