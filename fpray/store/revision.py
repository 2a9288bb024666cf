"""What is left of a commit when some of its inputs are taken back, or when a larger experiment takes it over."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fpray.store.manifest import Commit

INPUT_ID = "input_id"
ERROR = "error"


class Revised(NamedTuple):
    """A commit that is yet to be written: these rows are the new parts of their tables."""

    commit: Commit
    tables: dict[str, pa.Table]


@dataclass(frozen=True, kw_only=True)
class Inheritance:
    """How the rows of one experiment pass to another, which has the same inputs and more."""

    heir: str
    """The id of the larger experiment."""
    gaining: frozenset[int]
    """The inputs that have further rows in the heir, and so have to run again."""
    losing: Mapping[str, frozenset[int]]
    """By table, the inputs that have no rows there in the heir."""
    counted_table: str
    """The table that has one row for each input, with its `error`."""

    def of(self, commit: Commit, tables: Mapping[str, pa.Table]) -> Revised:
        """The heir's commit, from an old one and its rows. Rows that belong to no input are not passed on."""
        failed = failed_ids(tables[self.counted_table])
        # What made an input fail may have been the very work that it is now spared.
        spared = {input_id for ids in self.losing.values() for input_id in ids}
        redone = self.gaining | (failed & spared)

        inherited = {}
        for name, rows in tables.items():
            if INPUT_ID in rows.column_names:
                left = without_inputs(rows, redone | self.losing.get(name, frozenset()))
                inherited[name] = _filed_under(left, self.heir)
        ranges = ranges_without(commit, redone)
        of_heir = replace(commit, experiment=self.heir, ranges=ranges, errors=len(failed - redone), parts={})
        return Revised(of_heir, inherited)


def failed_ids(rows: pa.Table) -> frozenset[int]:
    """The inputs that have an `error` in these rows."""
    return frozenset(rows.filter(rows[ERROR].is_valid())[INPUT_ID].to_pylist())


def without_inputs(rows: pa.Table, input_ids: Collection[int]) -> pa.Table:
    """The rows of all other inputs."""
    is_taken_back = pc.is_in(rows[INPUT_ID], pa.array(list(input_ids), pa.int64()))
    return rows.filter(pc.invert(is_taken_back))


def ids_of(commit: Commit) -> list[int]:
    """All that its ranges hold."""
    return [one for start, stop in commit.ranges for one in range(start, stop)]


def ranges_without(commit: Commit, ids: Collection[int]) -> list[tuple[int, int]]:
    """The commit's ranges, less these ids."""
    return joined(range(one, one + 1) for one in ids_of(commit) if one not in ids)


def joined(rising: Iterable[range]) -> list[tuple[int, int]]:
    """Each range's start and stop, with neighbours joined and empty ones left out."""
    stretches: list[range] = []
    for ids in rising:
        if not ids:
            continue
        if stretches and stretches[-1].stop == ids.start:
            stretches[-1] = range(stretches[-1].start, ids.stop)
        else:
            stretches.append(ids)
    return [(ids.start, ids.stop) for ids in stretches]


def _filed_under(rows: pa.Table, experiment: str) -> pa.Table:
    position = rows.schema.get_field_index("experiment")
    return rows.set_column(position, "experiment", pa.repeat(experiment, len(rows)))
