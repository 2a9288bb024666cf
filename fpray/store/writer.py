"""Writing to a run. Parts come first and the manifest last, so a kill at any moment leaves it whole."""

import re
import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from fpray.store.folder import Folder
from fpray.store.manifest import Commit, Entry, Manifest, Part
from fpray.store.schema import conform, union

BUFFER_BYTES = 64 << 20
OUR_PARTS = re.compile(r"[\w-]+/\w+-\d{9,}-[0-9a-f]{8}\.parquet")


class Result(NamedTuple):
    ids: range
    tables: dict[str, pa.Table]
    errors: int


def read_part(folder: Folder, part: Part) -> pa.Table | None:
    """What the file holds now, whatever was committed. None if it is gone, or no longer Parquet."""
    try:
        return pq.read_table(pa.BufferReader(folder.read(part.file) or b""))
    except (OSError, pa.ArrowException):
        return None


class Writer:
    """Use it only while holding the folder's lock."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.waiting: dict[str, list[Result]] = defaultdict(list)
        self.waiting_bytes = 0
        self.opened = self.flushed = time.monotonic()

    def adopt(self, kind: str, experiments: dict[str, Entry], schemas: dict[str, pa.Schema]) -> list[str]:
        """Make these the run's experiments, keeping what they have. Returns the parts found damaged."""
        old = self.manifest
        kept = {
            key for key, entry in old.experiments.items() if key in experiments and entry.behaves_like(experiments[key])
        }
        commits = [commit for commit in old.commits if commit.experiment in kept]
        damaged = replace(old, commits=commits).damaged(self.folder)
        commits = [c for c in commits if not any(part.file in damaged for part in c.parts.values())]
        for key in kept:
            experiments[key].ran_on = old.experiments[key].ran_on
        if commits:
            both = (old.schemas, schemas)
            schemas = {t: union(s[t] for s in both if t in s) for t in old.schemas | schemas}

        self.manifest = Manifest(kind, experiments, schemas)
        # Tools that read the folder expect all of a table's files to have the same columns.
        widened = [table for table, schema in old.schemas.items() if schema != schemas.get(table)]
        self.manifest.commits = [self._rewritten(commit, widened) for commit in commits]
        self.manifest.write(self.folder)
        self._sweep({*old.schemas, *schemas})
        return damaged

    def forget_errors(self, table: str) -> None:
        """Take back the inputs that have an `error` in this table, and no rows in any other."""
        commits = []
        for commit in self.manifest.commits:
            if commit.errors:
                rows = self._read(commit.parts[table])
                rows = rows.filter(rows["error"].is_null())
                if not len(rows):
                    continue
                commit = replace(
                    commit, errors=0, ranges=_ranges(range(i, i + 1) for i in rows["input_id"].to_pylist())
                )
                commit.parts = commit.parts | {table: self._write(commit, table, rows)}
            commits.append(commit)
        self.manifest.commits = commits
        self.manifest.write(self.folder)
        self._sweep({table})

    def forget(self, experiments: Collection[str]) -> None:
        """Take back all that these experiments have."""
        if any(commit.experiment in experiments for commit in self.manifest.commits):
            self.manifest.commits = [c for c in self.manifest.commits if c.experiment not in experiments]
            self.manifest.write(self.folder)
            self._sweep(set(self.manifest.schemas))

    def add(self, experiment: str, result: Result, ran_on: dict[str, Any] | None) -> None:
        known = self.manifest.experiments[experiment].ran_on
        if ran_on and ran_on not in known:
            known.append(ran_on)
        self.waiting[experiment].append(result)
        self.waiting_bytes += sum(table.nbytes for table in result.tables.values())

    @property
    def due(self) -> bool:
        """A kill loses at most a twentieth of the time spent, and a long run doesn't drown in files."""
        now = time.monotonic()
        return self.waiting_bytes > BUFFER_BYTES or now - self.flushed > min(max(2, (now - self.opened) / 20), 120)

    def flush(self) -> None:
        # Taken out first: after an interrupt, results may be lost and redone, but never written twice.
        waiting, self.waiting, self.waiting_bytes = self.waiting, defaultdict(list), 0
        for experiment, results in waiting.items():
            self.manifest.commits.append(self._commit(experiment, sorted(results, key=lambda r: r.ids.start)))
        if waiting:
            self.manifest.write(self.folder)
        self.flushed = time.monotonic()

    def _commit(self, experiment: str, results: list[Result]) -> Commit:
        ranges = _ranges(result.ids for result in results)
        errors = sum(result.errors for result in results)
        commit = Commit(experiment, ranges, errors, time.time(), {}, time.monotonic() - self.flushed)
        for name in self.manifest.schemas:
            if pieces := [result.tables[name] for result in results if name in result.tables]:
                commit.parts[name] = self._write(commit, name, pa.concat_tables(pieces))
        return commit

    def _write(self, commit: Commit, name: str, table: pa.Table) -> Part:
        sink = pa.BufferOutputStream()
        table = conform(table, self.manifest.schemas[name])
        pq.write_table(table, sink, compression="zstd", row_group_size=1 << 16, write_page_checksum=True)
        content = sink.getvalue().to_pybytes()
        file = f"{name}/{commit.experiment}-{min(commit.ranges, default=[0])[0]:09}-{uuid.uuid4().hex[:8]}.parquet"
        self.folder.write(file, content)
        return Part(file, len(content), zlib.crc32(content))

    def _read(self, part: Part) -> pa.Table:
        return pq.read_table(pa.BufferReader(self.folder.read(part.file)))

    def _rewritten(self, commit: Commit, tables: list[str]) -> Commit:
        again = {
            name: self._write(commit, name, self._read(part)) for name, part in commit.parts.items() if name in tables
        }
        return replace(commit, parts=commit.parts | again)

    def _sweep(self, tables: set[str]) -> None:
        """Delete the parts that no commit holds: dropped ones, and those of a driver that was killed."""
        for table in tables:
            held = {part.file for part in self.manifest.parts(table)}
            for file in self.folder.sizes(table).keys() - held:
                if OUR_PARTS.fullmatch(file):
                    self.folder.delete(file)


def _ranges(rising: Iterable[range]) -> list[tuple[int, int]]:
    """With neighbours joined."""
    ranges: list[tuple[int, int]] = []
    for ids in filter(None, rising):
        ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == ids.start else ids.start, ids.stop))
    return ranges
