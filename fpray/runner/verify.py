"""Replay a run's inputs, and compare all that it stored of them.

Each state is rebuilt from the data, explained and tested again, so the first stored value that doesn't
follow from the state before it is the one that is named. No family has to know about any of this.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fpray.cluster.start import connected
from fpray.core.seeds import sample_ids
from fpray.core.work import InputRow, Reader, Record
from fpray.job.experiment import Experiment
from fpray.recursion.verdict import STEPS, TRACES
from fpray.runner.progress import Meter
from fpray.runner.run import Options, cores_for, shards
from fpray.runner.tabulate import Tabulator
from fpray.store.folder import Folder
from fpray.store.manifest import Manifest, Part
from fpray.store.writer import read_part

KEYS = {"steps": "step", "traces": "input_id", "controls": "control", "checks": "input_id"}
"""The tables that are compared, and what tells an input's rows apart."""
ROUNDING = {"rtol": 1e-2, "atol": 1e-3}


@dataclass(frozen=True)
class Verified:
    checked: list[Record]
    """For each experiment, how many traces and certificates were replayed, and how many of each failed."""
    failures: list[Record]
    damaged: list[str]
    """Parts whose bytes are not those that were committed."""
    unreplayed: bool
    """The run holds an audit, whose numbers are not any one input's."""

    @property
    def passed(self) -> bool:
        return not self.failures and not self.damaged


@dataclass(frozen=True)
class Chosen:
    """Some of a source's rows, by their places in `ids`."""

    source: Reader
    ids: Sequence[int]

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        return self.source.read([self.ids[place] for place in ids])


def verify(
    experiments: Sequence[Experiment], folder: Folder, manifest: Manifest, sample: int | None, options: Options
) -> Verified:
    """`sample` is the most inputs of an experiment to replay."""
    replay, chosen = Replay(folder, manifest, options), {}
    for experiment in experiments:
        done = sorted(i for commit in manifest.of(experiment.id) for pair in commit.ranges for i in range(*pair))
        chosen[experiment.id] = [done[i] for i in sample_ids(len(done), sample or len(done), 0, "verify")]
    with connected(options.address, cores_for(experiments, options)) as embedded:
        found = replay.run(experiments, chosen, embedded)
        # A sum can round otherwise in another batch, so an input fails only among the neighbours that it ran with.
        doubted = {
            e.id: _neighbours(e, [i for (key, i), r in found.items() if key == e.id and r["problem"]])
            for e in experiments
        }
        again = {key: ids for key, ids in doubted.items() if sample and not set(ids) <= set(chosen[key])}
        found |= {pair: row for pair, row in replay.run(experiments, again, embedded).items() if pair in found}

    checked, failures = [], []
    for experiment in experiments:
        name = manifest.experiments[experiment.id].name
        own = [{"name": name} | found[experiment.id, i] for i in chosen[experiment.id] if (experiment.id, i) in found]
        failures += (failed := [row for row in own if row["problem"]])
        certificates = sum(bool(row["certified"]) for row in own)
        checked.append({"name": name, "traces": len(own), "certificates": certificates, "failed": len(failed)})
    return Verified(checked, failures, manifest.damaged(folder), manifest.recursions != manifest.experiments)


def _neighbours(experiment: Experiment, ids: list[int]) -> list[int]:
    size, total = experiment.plan.shard_size, experiment.plan.n_inputs
    return [
        i for shard in sorted({i // size for i in ids}) for i in range(shard * size, min(total, (shard + 1) * size))
    ]


class Replay:
    def __init__(self, folder: Folder, manifest: Manifest, options: Options) -> None:
        self.manifest, self.options = manifest, options
        self.read = lru_cache(maxsize=16)(partial(read_part, folder))

    def run(
        self, experiments: Sequence[Experiment], chosen: dict[str, list[int]], embedded: bool
    ) -> dict[tuple[str, int], Record]:
        """By experiment and input: whether it was stored as certified, and what is wrong with it, if anything."""
        from fpray.cluster.scheduler import Done, Failed, Scheduler

        works, found, meter = [], dict[tuple[str, int], Record](), Meter(self.options.quiet)
        for experiment in (experiment for experiment in experiments if chosen.get(experiment.id)):
            ids, plan = chosen[experiment.id], experiment.plan
            work = experiment.work(shards([range(len(ids))], plan.shard_size))
            start = partial(Tabulator.of(experiment).around, plan.start)
            works.append(
                replace(work, reader=Chosen(plan.source, ids), program=replace(work.program, start=start), proven=True)
            )
            meter.add(experiment.id, experiment.name, 0, len(ids))
        with meter:
            for event in Scheduler(self.options.workers, embedded).execute(works) if works else ():
                if isinstance(event, Done):
                    ids, tables = chosen[event.key][event.ids.start : event.ids.stop], event.result.tables
                elif isinstance(event, Failed):
                    ids, tables = (
                        [event.row.id],
                        {"traces": pa.table({"input_id": [event.row.id], "error": [event.cause]})},
                    )
                else:
                    continue
                found |= {(event.key, row["input_id"]): row for row in self._compare(event.key, ids, tables)}
                meter.advance(event.key, len(ids))
        return found

    def _compare(self, key: str, ids: list[int], tables: dict[str, pa.Table]) -> Iterator[Record]:
        commits = [
            c for c in self.manifest.of(key) if any(start <= ids[-1] and ids[0] < stop for start, stop in c.ranges)
        ]
        stored = {name: self._stored([c.parts[name] for c in commits if name in c.parts], ids) for name in KEYS}
        fresh = {name: _by_input(tables[name].to_pylist() if name in tables else []) for name in KEYS}
        for i in ids:
            trace = next(iter(stored["traces"][i]), {})
            if trace.get("error") is None or stored["steps"][i]:  # An error claims nothing.
                problems = (_difference(name, stored[name][i], fresh[name][i]) for name in KEYS)
                error = fresh["traces"][i][0]["error"]
                problem = f"the replay is an error: {error}" if error else next(filter(None, problems), None)
                yield {"input_id": i, "certified": trace.get("certified"), "problem": problem}

    def _stored(self, parts: list[Part], ids: list[int]) -> dict[int, list[Record]]:
        rows = []
        for table in filter(None, map(self.read, parts)):
            # A run from an earlier release lacks some columns, or has them empty.
            held = [n for n in table.column_names if n in TRACES | STEPS or table[n].null_count < len(table)]
            rows += table.select(held).filter(pc.is_in(table["input_id"], pa.array(ids))).to_pylist()
        return _by_input(rows)


def _by_input(rows: list[Record]) -> dict[int, list[Record]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["input_id"]].append(row)
    return grouped


def _difference(table: str, stored: list[Record], fresh: list[Record]) -> str | None:
    replayed = {row[KEYS[table]]: row for row in fresh}
    for row in stored:
        where = {"steps": f"step {row.get('step')}: ", "controls": f"control {row.get('control')}: "}.get(table, "")
        if (other := replayed.get(row[KEYS[table]])) is None:
            return f"{where}the replay has no such row in {table}"
        for column in sorted(
            row.keys() & other.keys(), key=lambda name: name not in ("mask", "prototype", "latents", "text")
        ):
            if not _same(row[column], other[column]):
                return f"{where}{column} {_contrast(row[column], other[column])}"
    if table in ("traces", "steps") and len(stored) != len(fresh):
        return f"{len(stored)} rows are stored in {table}, and the replay has {len(fresh)}"
    return None


def _same(stored: Any, fresh: Any) -> bool:
    if stored == fresh or str(stored) == str(fresh):  # Experiments whose data disagree on a type store text.
        return True
    a, b = np.atleast_1d(np.array(stored, object)), np.atleast_1d(np.array(fresh, object))
    if a.shape != b.shape or not all(isinstance(value, float) for value in (*a, *b)):
        return False
    # The items of a vector round in proportion to the largest.
    scale = float(np.nan_to_num(np.abs(b.astype(float)), posinf=0).max())
    return np.allclose(a.astype(float), b.astype(float), 0, ROUNDING["atol"] + ROUNDING["rtol"] * scale, equal_nan=True)


def _contrast(stored: Any, fresh: Any) -> str:
    if isinstance(stored, list) and isinstance(fresh, list) and len(stored) == len(fresh):
        places = sum(a != b for a, b in zip(stored, fresh, strict=True))
        return f"differs from the replay's in {places} of {len(fresh):,} places"
    return f"is stored as {str(stored)[:60]}, and replays as {str(fresh)[:60]}"
