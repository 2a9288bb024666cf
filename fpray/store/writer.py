"""Writing to a run. Parts come first and the manifest last, so a kill at any moment leaves the run whole."""

import re
import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from fpray.core.work import Record
from fpray.store.folder import Folder
from fpray.store.manifest import Commit, Entry, Manifest, Part
from fpray.store.schema import conform, union

BUFFER_BYTES = 64 << 20
"""More results than this are committed at once."""
FLUSH_SHARE = 1 / 20
"""Otherwise they wait for this share of the time that the run has taken so far, within the next two bounds."""
MIN_FLUSH_SECONDS = 2
MAX_FLUSH_SECONDS = 120

ROWS_PER_GROUP = 1 << 16
PART_NAME = re.compile(r"[\w-]+/\w+-\d{9,}-[0-9a-f]{8}\.parquet")
"""The names that `_part_name` gives. No other file is ever deleted."""

Schemas = dict[str, pa.Schema]
"""By the names of their tables."""


class Result(NamedTuple):
    """All the rows that some inputs of one experiment gave."""

    ids: range
    tables: dict[str, pa.Table]
    errors: int
    """How many of the inputs ended as an `error` row."""


def read_part(folder: Folder, part: Part) -> pa.Table | None:
    """What the file holds at present, whatever was committed. None if it is gone, or is no longer Parquet."""
    try:
        return _parse(folder.read(part.file))
    except (OSError, pa.ArrowException):
        return None


class Writer:
    """Gathers results, and commits them to a folder. Use it only while holding the folder's lock."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.buffer: dict[str, list[Result]] = defaultdict(list)
        """The results that are not committed yet, by experiment."""
        self.buffered_bytes = 0
        self.opened_at = time.monotonic()
        self.flushed_at = self.opened_at

    def adopt(self, kind: str, experiments: dict[str, Entry], schemas: Schemas) -> list[str]:
        """Make these the run's experiments, keeping the results that they have. Returns the parts found damaged."""
        old = self.manifest
        kept = _unchanged_experiments(old, experiments)
        for key in kept:
            experiments[key].ran_on = old.experiments[key].ran_on

        commits = [commit for commit in old.commits if commit.experiment in kept]
        damaged = replace(old, commits=commits).damaged(self.folder)
        commits = [commit for commit in commits if not _holds_any(commit, damaged)]
        if commits:
            schemas = _merged(old.schemas, schemas)

        self.manifest = Manifest(kind, experiments, schemas)
        # Tools that read the folder expect all of a table's files to have the same columns.
        changed_tables = [name for name, schema in old.schemas.items() if schema != schemas.get(name)]
        commits = [self._with_tables_rewritten(commit, changed_tables) for commit in commits]
        self._replace_commits(commits, {*old.schemas, *schemas})
        return damaged

    def forget_errors(self, table: str) -> None:
        """Take back the inputs that have an `error` in this table. They must have no rows in any other."""
        commits = []
        for commit in self.manifest.commits:
            remainder = self._without_errors(commit, table)
            if remainder is not None:
                commits.append(remainder)
        self._replace_commits(commits, [table])

    def forget(self, experiments: Collection[str]) -> None:
        """Take back all the results of these experiments."""
        commits = [commit for commit in self.manifest.commits if commit.experiment not in experiments]
        if len(commits) < len(self.manifest.commits):
            self._replace_commits(commits, self.manifest.schemas)

    def add(self, experiment: str, result: Result, ran_on: Record | None) -> None:
        """Keep a result for the next `flush`. `ran_on` is the device and the versions that computed it."""
        recorded = self.manifest.experiments[experiment].ran_on
        if ran_on and ran_on not in recorded:
            recorded.append(ran_on)
        self.buffer[experiment].append(result)
        self.buffered_bytes += sum(table.nbytes for table in result.tables.values())

    @property
    def due(self) -> bool:
        """Whether it is time to flush, so that a kill loses little and yet a long run doesn't drown in files."""
        if self.buffered_bytes > BUFFER_BYTES:
            return True
        now = time.monotonic()
        interval = FLUSH_SHARE * (now - self.opened_at)
        interval = min(max(MIN_FLUSH_SECONDS, interval), MAX_FLUSH_SECONDS)
        return now - self.flushed_at > interval

    def flush(self) -> None:
        """Commit the results that have been added."""
        # Taken out first: after an interrupt, results may be lost and redone, but never written twice.
        taken = self.buffer
        self.buffer = defaultdict(list)
        self.buffered_bytes = 0
        for experiment, results in taken.items():
            self.manifest.commits.append(self._write_results(experiment, results))
        if taken:
            self.manifest.write(self.folder)
        self.flushed_at = time.monotonic()

    def _write_results(self, experiment: str, results: list[Result]) -> Commit:
        """Write one part for each table. They count once the manifest has been written with this commit."""
        results = sorted(results, key=lambda result: result.ids.start)
        commit = Commit(
            experiment=experiment,
            ranges=_joined(result.ids for result in results),
            errors=sum(result.errors for result in results),
            time=time.time(),
            parts={},
            seconds=time.monotonic() - self.flushed_at,
        )
        for name in self.manifest.schemas:
            pieces = [result.tables[name] for result in results if name in result.tables]
            if pieces:
                commit.parts[name] = self._write_part(commit, name, pa.concat_tables(pieces))
        return commit

    def _without_errors(self, commit: Commit, table: str) -> Commit | None:
        """The commit less its failed inputs, or None if it has no others."""
        if not commit.errors:
            return commit
        rows = self._read_part(commit.parts[table])
        rows = rows.filter(rows["error"].is_null())
        if len(rows) == 0:
            return None
        single_inputs = [range(input_id, input_id + 1) for input_id in rows["input_id"].to_pylist()]
        remainder = replace(commit, errors=0, ranges=_joined(single_inputs))
        remainder.parts = commit.parts | {table: self._write_part(remainder, table, rows)}
        return remainder

    def _with_tables_rewritten(self, commit: Commit, tables: list[str]) -> Commit:
        """The commit with new parts for these tables, in the manifest's present schemas."""
        parts = dict(commit.parts)
        for name, part in commit.parts.items():
            if name in tables:
                parts[name] = self._write_part(commit, name, self._read_part(part))
        return replace(commit, parts=parts)

    def _write_part(self, commit: Commit, table: str, rows: pa.Table) -> Part:
        rows = conform(rows, self.manifest.schemas[table])
        sink = pa.BufferOutputStream()
        pq.write_table(rows, sink, compression="zstd", row_group_size=ROWS_PER_GROUP, write_page_checksum=True)
        content = sink.getvalue().to_pybytes()
        file = _part_name(commit, table)
        self.folder.write(file, content)
        return Part(file, len(content), zlib.crc32(content))

    def _read_part(self, part: Part) -> pa.Table:
        return _parse(self.folder.read(part.file))

    def _replace_commits(self, commits: list[Commit], tables: Iterable[str]) -> None:
        """Write the manifest with only these commits. Then delete those parts of `tables` that no commit holds.

        Besides the parts that were just dropped, that clears away those of a driver that was killed.
        """
        self.manifest.commits = commits
        self.manifest.write(self.folder)
        for table in tables:
            committed = {part.file for part in self.manifest.parts(table)}
            for file in self.folder.sizes(table):
                if file not in committed and PART_NAME.fullmatch(file):
                    self.folder.delete(file)


def _parse(content: bytes | None) -> pa.Table:
    return pq.read_table(pa.BufferReader(content or b""))


def _part_name(commit: Commit, table: str) -> str:
    """The random end keeps a new part from replacing one that the manifest still lists."""
    first_id = min((start for start, _ in commit.ranges), default=0)
    return f"{table}/{commit.experiment}-{first_id:09}-{uuid.uuid4().hex:.8}.parquet"


def _unchanged_experiments(manifest: Manifest, experiments: dict[str, Entry]) -> set[str]:
    """Those that the run has already, with a model that behaves as it did."""
    in_both = manifest.experiments.keys() & experiments.keys()
    return {key for key in in_both if manifest.experiments[key].behaves_like(experiments[key])}


def _holds_any(commit: Commit, files: Collection[str]) -> bool:
    return any(part.file in files for part in commit.parts.values())


def _merged(old: Schemas, new: Schemas) -> Schemas:
    """The tables of both, each with the columns of both."""
    merged = {}
    for name in old | new:
        merged[name] = union(schemas[name] for schemas in (old, new) if name in schemas)
    return merged


def _joined(rising: Iterable[range]) -> list[tuple[int, int]]:
    """Each range's start and stop, with neighbours joined and empty ones left out."""
    joined: list[range] = []
    for ids in rising:
        if not ids:
            continue
        if joined and joined[-1].stop == ids.start:
            joined[-1] = range(joined[-1].start, ids.stop)
        else:
            joined.append(ids)
    return [(ids.start, ids.stop) for ids in joined]
