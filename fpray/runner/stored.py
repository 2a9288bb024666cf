"""For work on a finished experiment: its inputs in a random order, each with what the run has stored of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fpray.core.seeds import derive
from fpray.core.work import InputRow, Reader
from fpray.families.base import Plan
from fpray.runner.tabulate import EXPECTED
from fpray.store import views
from fpray.store.folder import Folder
from fpray.store.manifest import Manifest


@dataclass(frozen=True)
class Shuffled:
    """Any stretch of it is a fair sample, even of data that is sorted by class. A row's `id` is its place here."""

    source: Reader
    order: NDArray[np.int64]
    stored: pa.Table
    """A row for each input, by its id."""

    @classmethod
    def of(cls, plan: Plan, folder: Folder, manifest: Manifest) -> Self:
        with views.connect([views.Held(None, manifest, views.committed(folder, manifest, EXPECTED))]) as connection:
            connection.execute("SET arrow_large_buffer_size = true")
            query = (views.ANALYSIS / f"{plan.reads}.sql").read_text(encoding="utf-8")
            stored = connection.sql(query, params={"experiment": plan.follows}).to_arrow_table().combine_chunks()
        if not np.array_equal(stored["input_id"], np.arange(plan.n_inputs)):
            raise AssertionError("the query must give exactly one row for each input")
        order = np.random.RandomState(derive(plan.settings.seed, "shuffled")).permutation(plan.n_inputs)
        return cls(plan.source, order, stored)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        chosen = np.sort(self.order[list(ids)]).tolist()
        stored = self.stored.take(chosen)
        records = ({name: _plain(stored[name][i]) for name in stored.column_names} for i in range(len(chosen)))
        return list(map(InputRow, ids, (row.input for row in self.source.read(chosen)), records))


def _plain(value: pa.Scalar) -> Any:
    listed = isinstance(value, pa.ListScalar) and value.is_valid
    return value.values.to_numpy(zero_copy_only=False) if listed else value.as_py()
