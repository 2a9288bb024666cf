"""What a later stage reads. The reader actor imports this module while the workers wait, so it needs little else."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fpray.core.rows import Integers
from fpray.core.work import InputRow, Reader


@dataclass(frozen=True)
class StoredResults:
    """A stage's inputs, with what the run has stored of each as its `columns`. Its `id` is its place in `order`."""

    source: Reader
    stored: pa.Table
    """A row for each input, in the order of their ids."""
    order: Integers
    """The rows of `stored`, as the stage takes them."""

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        """The rows at these places of the order."""
        stored = self.stored.take(np.sort(self.order[list(ids)]))
        rows = []
        for i, source_row in enumerate(self.source.read(stored["input_id"].to_pylist())):
            columns = {name: _plain(stored[name][i]) for name in stored.column_names}
            rows.append(InputRow(ids[i], source_row.input, columns))
        return rows


def _plain(cell: pa.Scalar) -> Any:
    """A list stays an array, which is far smaller than Python's."""
    if isinstance(cell, pa.ListScalar) and cell.is_valid:
        return cell.values.to_numpy(zero_copy_only=False)
    return cell.as_py()
