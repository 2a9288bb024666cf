"""The rows of a source that a job uses: all, the first so many, or a sample."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fpray.core.errors import JobError
from fpray.core.seeds import derive, sample_ids
from fpray.core.work import InputRow
from fpray.inputs.labels import Relabelled
from fpray.inputs.settings import Data
from fpray.inputs.source import Source

SAMPLE_SEED = 0
"""Not the job's. All experiments on the same data then have one sample, and can be compared input by input."""
SOURCE_ROW = "source_row"
LATER_ROWS = 1000
"""How many of the rows beyond a limit the first ones are held against."""
SHUFFLES = 499
FALSE_ALARMS = 0.01
"""At most this share of shuffled sources is called unlike its first rows."""
LEAST_DIFFERENCE = 0.05
"""The share of the first rows that would have to change their class, to be like the whole source."""


def chosen_rows(source: Source, data: Data) -> Sequence[int]:
    """Gives the positions of the rows that a job's `data` block asks for, in rising order."""
    if data.labels and not source.numbering.numbers:
        raise JobError("data.labels: it has no effect, as this data has no labels. Leave this key out.")
    if data.sample:
        return tuple(sample_ids(len(source), data.sample, SAMPLE_SEED, "data.sample"))
    return range(len(source))[: data.limit]


class Sampled(Source):
    """Some of a source's rows, numbered from 0. The column `source_row` has the position that each one had."""

    def __init__(self, source: Source, positions: Sequence[int]) -> None:
        self.source = source
        self.positions = positions
        self.columns = {SOURCE_ROW: int} | {self._passed_on_as(name): kind for name, kind in source.columns.items()}

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def as_opened(self) -> Source:
        return self.source.as_opened

    def position_of(self, input_id: int) -> int:
        return self.positions[input_id]

    def id_at(self, position: int) -> int:
        """A row that is not in the sample gets an id beyond those that are."""
        place = bisect_left(self.positions, position)
        is_sampled = place < len(self) and self.positions[place] == position
        return place if is_sampled else len(self) + position

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        rows = []
        for input_id, row in zip(ids, self.source.read([self.positions[place] for place in ids]), strict=True):
            columns = {self._passed_on_as(name): cell for name, cell in row.columns.items()}
            rows.append(InputRow(input_id, row.input, {SOURCE_ROW: row.id} | columns))
        return rows

    def _passed_on_as(self, name: str) -> str:
        """The data's own `source_row` gets `data_` before it, until that name is free."""
        if name != SOURCE_ROW:
            return name
        while name in self.source.columns:
            name = f"data_{name}"
        return name


def note_on_limit(source: Relabelled, first_labels: Sequence[int | None]) -> str | None:
    """Says so if the classes of the first rows, which have these labels, are shown to be unlike the whole source's."""
    n_first = len(first_labels)
    n_later = len(source) - n_first
    first = _counted(source, first_labels)
    if first.total() < 2 or n_later < 2:
        return None
    later_ids = [n_first + place for place in sample_ids(n_later, LATER_ROWS, SAMPLE_SEED, "later")]
    later = _counted(source, source.source.labels_at(later_ids))
    if later.total() < 2:
        return None

    classes = sorted(first | later)
    first_counts = np.array([first[number] for number in classes])
    later_counts = np.array([later[number] for number in classes])
    first_shares = first_counts / first.total()
    all_shares = (n_first * first_shares + n_later * later_counts / later.total()) / len(source)
    excess = first_shares - all_shares
    if excess.clip(min=0).sum() < LEAST_DIFFERENCE or not _differ_beyond_chance(first_counts, later_counts):
        return None

    most = int(excess.argmax())
    return (
        f"`data.limit` took the first {n_first:,} of {len(source):,} rows, and they are no fair sample: "
        f"{first_shares[most]:.0%} of them are of class {classes[most]}, against about {all_shares[most]:.0%} of all. "
        "Use `data.sample` in its place."
    )


def _counted(source: Relabelled, labels: Sequence[int | None]) -> Counter[int]:
    return Counter(number for number in source.classes_of(labels) if number is not None)


def _differ_beyond_chance(counts: NDArray[np.int64], other_counts: NDArray[np.int64]) -> bool:
    """A permutation test: the rows of both are dealt out anew, and should seldom differ as much."""
    together = counts + other_counts
    random = np.random.default_rng(derive(SAMPLE_SEED, "shuffles"))
    observed = _distance(counts, other_counts)
    as_large = 1
    for _ in range(SHUFFLES):
        dealt = random.multivariate_hypergeometric(together, counts.sum())
        as_large += _distance(dealt, together - dealt) >= observed
        if as_large > FALSE_ALARMS * (SHUFFLES + 1):
            return False
    return True


def _distance(counts: NDArray[np.int64], other_counts: NDArray[np.int64]) -> float:
    """The squared distance of two sets' shares of each class, without the bias that thousands of classes would give."""
    n, m = counts.sum(), other_counts.sum()
    alike_in_one = counts @ (counts - 1) / (n * (n - 1))
    alike_in_other = other_counts @ (other_counts - 1) / (m * (m - 1))
    alike_across = counts @ other_counts / (n * m)
    return float(alike_in_one + alike_in_other - 2 * alike_across)
