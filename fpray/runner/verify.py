"""Replay a run's inputs, and compare all that it stored of them.

Each state is rebuilt from the data, explained and tested again, so the first stored value that doesn't
follow from the state before it is the one that is named. No family has to know about any of this.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import accumulate, chain, pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import pyarrow as pa
import pyarrow.compute as pc

from fpray.analysis.connection import OpenedRun
from fpray.analysis.corrections import corrected
from fpray.cluster.events import Done, Failed
from fpray.cluster.start import connected
from fpray.core.rows import Row
from fpray.core.seeds import sample_ids
from fpray.core.work import InputRow, Reader, Record, Work
from fpray.families.plans import Measurement, RunPlan
from fpray.job.experiment import Experiment
from fpray.recursion.rows import ControlRow, StepRow, TraceRow
from fpray.runner.differences import first_difference
from fpray.runner.options import Options
from fpray.runner.progress import Meter
from fpray.runner.remeasure import remeasure
from fpray.runner.shards import cores_for, shards
from fpray.runner.tabulate import tabulator_for
from fpray.store.folder import Folder
from fpray.store.manifest import Manifest
from fpray.store.writer import read_part

if TYPE_CHECKING:
    from fpray.cluster.scheduler import Scheduler

PARTS_KEPT_IN_MEMORY = 16
Batches = list[list[int]]
"""The ids of some inputs, as they are to run together."""
RowsByInput = Mapping[int, list[Record]]


@dataclass(frozen=True)
class Verified:
    """What `verify` found."""

    checked: list[Record]
    """For each experiment, how many traces and certificates were replayed, and how many traces failed."""
    failures: list[Record]
    """For each trace that failed, the first value that differs."""
    damaged: list[str]
    """Parts whose bytes are not those that were committed."""
    unreplayed: bool
    """The run holds later stages, whose numbers are not any one input's, and so are only checksummed."""

    @property
    def passed(self) -> bool:
        return not self.failures and not self.damaged


class Replayed(NamedTuple):
    """How one stored trace fared."""

    input_id: int
    certified: bool | None
    """As it was stored."""
    problem: str | None


def verify(
    experiments: Sequence[Experiment[RunPlan]], folder: Folder, manifest: Manifest, sample: int | None, options: Options
) -> Verified:
    """Replay up to `sample` of each experiment's committed inputs, or with None all of them."""
    chosen = {experiment.id: _sample_of_committed(manifest, experiment.id, sample) for experiment in experiments}
    measurements = [experiment for experiment in experiments if _is_measurement(experiment)]
    recursions = [experiment for experiment in experiments if not _is_measurement(experiment)]
    batches = {
        experiment.id: _in_shards(chosen[experiment.id], experiment.plan.shard_size) for experiment in recursions
    }
    damaged = manifest.damaged(folder)
    with connected(options.address, cores_for(experiments, options)) as embedded:
        replay = Replay(recursions, folder, manifest, options, embedded)
        results = replay.run(batches)
        _try_again_among_neighbours(replay, batches, results)
        checked, failures = _tally(recursions, results, manifest)
        # Measurements are taken on the stored traces, so they mean nothing where those are wrong.
        if measurements and not failures and not damaged:
            failures = remeasure(measurements, chosen, OpenedRun.in_folder(folder, manifest), replay.scheduler())

    unreplayed = manifest.experiments.keys() - manifest.recursions.keys() - chosen.keys()
    return Verified(checked, failures, damaged, any(manifest.done(key) for key in unreplayed))


def _is_measurement(experiment: Experiment[RunPlan]) -> TypeGuard[Experiment[Measurement]]:
    return isinstance(experiment.plan, Measurement)


def _tally(
    experiments: Sequence[Experiment[RunPlan]], results: dict[str, dict[int, Replayed]], manifest: Manifest
) -> tuple[list[Record], list[Record]]:
    """A row for each experiment, and one for each trace that failed."""
    checked = []
    failures = []
    for experiment in experiments:
        name = manifest.experiments[experiment.id].name
        traces = sorted(results[experiment.id].values())
        certificates = [trace for trace in traces if trace.certified]
        failed = [{"name": name, **trace._asdict()} for trace in traces if trace.problem]
        checked.append({"name": name, "traces": len(traces), "certificates": len(certificates), "failed": len(failed)})
        failures += failed
    return checked, failures


def _sample_of_committed(manifest: Manifest, experiment_id: str, sample: int | None) -> list[int]:
    ids = [input_id for stretch in manifest.committed(experiment_id) for input_id in stretch]
    return [ids[place] for place in sample_ids(len(ids), sample or len(ids), 0, "verify")]


def _in_shards(ids: list[int], shard_size: int) -> Batches:
    return [ids[places.start : places.stop] for places in shards([range(len(ids))], shard_size)]


def _try_again_among_neighbours(
    replay: "Replay", tried: dict[str, Batches], results: dict[str, dict[int, Replayed]]
) -> None:
    """Replay each input that failed once more, together with just the inputs that it first ran with.

    In another batch a sum can round otherwise. A sample makes other batches than the run did, and so did the run
    itself where a shard was too large for its GPU.
    """
    again = {}
    for key, experiment in replay.experiments.items():
        failed = [trace.input_id for trace in results[key].values() if trace.problem]
        as_they_ran = [list(ids) for ids in replay.manifest.batches(key, failed, experiment.plan.shard_size)]
        if untried := [ids for ids in as_they_ran if ids not in tried[key]]:
            again[key] = untried
    for key, traces in replay.run(again).items():
        for input_id, trace in traces.items():
            if input_id in results[key] and results[key][input_id].problem:
                results[key][input_id] = trace


@dataclass(frozen=True)
class ChosenRows:
    """Some of a source's rows, by their places in `ids`."""

    source: Reader
    ids: Sequence[int]

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        return self.source.read([self.ids[place] for place in ids])


class Replay:
    """Runs inputs again on a Ray that is up, and holds their rows against the folder's."""

    def __init__(
        self,
        experiments: Sequence[Experiment[RunPlan]],
        folder: Folder,
        manifest: Manifest,
        options: Options,
        embedded: bool,
    ) -> None:
        self.experiments = {experiment.id: experiment for experiment in experiments}
        self.manifest = manifest
        self.options = options
        self.embedded = embedded
        self.read_part = lru_cache(maxsize=PARTS_KEPT_IN_MEMORY)(partial(read_part, folder))

    def scheduler(self) -> "Scheduler":
        """One for the Ray that is up."""
        # Ray reads its environment when it is imported, and `connected` has only now set that.
        from fpray.cluster.scheduler import Scheduler

        return Scheduler(self.options.workers, self.embedded)

    def run(self, batches: dict[str, Batches]) -> dict[str, dict[int, Replayed]]:
        """How the inputs with these ids fare, by experiment and by input. Stored errors are passed over."""
        chosen = {key: list(chain.from_iterable(its_batches)) for key, its_batches in batches.items()}
        results: dict[str, dict[int, Replayed]] = {key: {} for key in chosen}
        if not chosen:
            return results
        meter = Meter(self.options.quiet)
        for key, ids in chosen.items():
            meter.add(key, self.experiments[key].name, 0, len(ids))
        works = [self._work(key, ids, batches[key]) for key, ids in chosen.items()]
        with meter:
            for event in self.scheduler().execute(works):
                if isinstance(event, Done):
                    ids = chosen[event.key][event.ids.start : event.ids.stop]
                    result = event.result
                elif isinstance(event, Failed):
                    ids = [event.row.id]
                    result = tabulator_for(self.experiments[event.key]).of_failure(event.row, event.cause)
                else:
                    continue
                for trace in self._compare(event.key, ids, result.tables):
                    # An input that ran again after an error is in its old neighbours' batch too.
                    if trace.input_id not in results[event.key] or not trace.problem:
                        results[event.key][trace.input_id] = trace
                meter.advance(event.key, len(ids))
        return results

    def _work(self, key: str, ids: list[int], batches: Batches) -> Work:
        experiment = self.experiments[key]
        plan = experiment.plan
        bounds = [0, *accumulate(map(len, batches))]
        work = experiment.work([range(start, stop) for start, stop in pairwise(bounds)])
        program = tabulator_for(experiment).around(plan.program)
        return replace(work, program=program, reader=ChosenRows(plan.source, ids), proven=True)

    def _compare(self, key: str, ids: list[int], tables: Mapping[str, pa.Table]) -> Iterator[Replayed]:
        row_types = _compared_row_types(self.experiments[key].plan)
        stored = self._stored(key, list(row_types), ids)
        replayed = {name: _by_input(tables[name].to_pylist() if name in tables else []) for name in row_types}
        for input_id in ids:
            stored_trace = next(iter(stored[TraceRow.table][input_id]), {})
            claims_nothing = stored_trace.get("error") is not None and not stored[StepRow.table][input_id]
            if not claims_nothing:
                yield Replayed(input_id, stored_trace.get("certified"), _problem(row_types, stored, replayed, input_id))

    def _stored(self, key: str, table_names: list[str], ids: list[int]) -> dict[str, RowsByInput]:
        """These inputs' rows as the run's views show them, by table."""
        rows: dict[str, list[Record]] = {name: [] for name in table_names}
        for commit in self.manifest.of(key):
            may_hold_some = any(start <= ids[-1] and ids[0] < stop for start, stop in commit.ranges)
            if not may_hold_some:
                continue
            tables = {}
            for name in commit.parts.keys() & table_names:
                table = self.read_part(commit.parts[name])
                if table is not None:
                    tables[name] = table.filter(pc.is_in(table["input_id"], pa.array(ids)))
            for name, table in corrected(self.manifest.kind, tables).items():
                rows[name] += table.to_pylist()
        return {name: _by_input(of_table) for name, of_table in rows.items()}


def _compared_row_types(plan: RunPlan) -> dict[str, type[Row]]:
    """By table. `steps` comes first, since all else follows from it."""
    row_types: list[type[Row]] = [ControlRow, *(table.row_type for table in plan.tables)]
    by_table = {row_type.table: row_type for row_type in row_types if row_type.replayed_by}
    return {name: by_table[name] for name in (StepRow.table, TraceRow.table, *by_table)}


def _problem(
    row_types: dict[str, type[Row]], stored: dict[str, RowsByInput], replayed: dict[str, RowsByInput], input_id: int
) -> str | None:
    error = replayed[TraceRow.table][input_id][0]["error"]
    if error:
        return f"the replay is an error: {error}"
    for name, row_type in row_types.items():
        if difference := first_difference(row_type, stored[name][input_id], replayed[name][input_id]):
            return difference
    return None


def _by_input(rows: list[Record]) -> RowsByInput:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["input_id"]].append(row)
    return grouped
