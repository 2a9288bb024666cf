"""Writing to a run. Parts come first and the manifest last, so a kill at any moment leaves the run whole."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from fpray.core.errors import RunError
from fpray.core.work import Record
from fpray.store.folder import REPORT, Folder
from fpray.store.manifest import Commit, Entry, Manifest, Part
from fpray.store.parts import checked_rows, delete_unlisted, part_name, rows_in, write_part
from fpray.store.revision import Inheritance, Revised, failed_ids, ids_of, joined, ranges_without, without_inputs
from fpray.store.schema import conform, union

BUFFER_BYTES = 64 << 20
"""More results than this are committed at once."""
FLUSH_SHARE = 1 / 20
"""Otherwise they wait for this share of the time that the run has taken so far, within the next two bounds."""
MIN_FLUSH_SECONDS = 2
MAX_FLUSH_SECONDS = 120

Schemas = dict[str, pa.Schema]
"""By the names of their tables."""


class Result(NamedTuple):
    """All the rows that some inputs of one experiment gave."""

    ids: range
    tables: dict[str, pa.Table]
    errors: int
    """How many of the inputs ended as an `error` row."""
    is_piece: bool = False
    """They are fewer than a whole shard."""


def read_part(folder: Folder, part: Part) -> pa.Table | None:
    """What the file holds at present, whatever was committed. None if it is gone, or is no longer Parquet."""
    try:
        return rows_in(folder, part)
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

        self.found_tables = set(manifest.schemas)
        self.saved_commits = list(manifest.commits)
        """Those that the folder's own manifest lists."""
        self.has_changed_results = False
        self.is_tentative = False
        self.tentative_files: list[str] = []

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Within this block, the folder keeps its manifest and all that it lists, until `confirm` is called.

        If that never happens, the folder is left as it was found.
        """
        self.is_tentative = True
        try:
            yield
        finally:
            if self.is_tentative:
                with suppress(RunError):  # What is left counts for nothing, and the next run deletes it.
                    for file in self.tentative_files:
                        self.folder.delete(file)

    def confirm(self) -> None:
        """Make all tentative changes in one step, with the results that have been added."""
        self.flush()
        # First, so that no interrupt can lead to the deletion of parts that the manifest has come to list.
        self.is_tentative = False
        self._replace_commits(self.manifest.commits)

    @property
    def takes_back_results(self) -> bool:
        """Does the folder list some commit that `manifest` no longer has?"""
        return self.manifest.commits[: len(self.saved_commits)] != self.saved_commits

    def adopt(
        self,
        kind: str,
        experiments: dict[str, Entry],
        schemas: Schemas,
        inheritances: Mapping[str, Inheritance] | None = None,
    ) -> list[str]:
        """Make these the run's experiments, keeping the results that they have. Returns the parts found damaged.

        `inheritances` has the ids of the run's experiments whose results pass to one of these.
        """
        old = self.manifest
        inheritances = inheritances or {}
        successors = {key: key for key in _unchanged_experiments(old, experiments)}
        successors |= {key: inheritance.heir for key, inheritance in inheritances.items()}
        for key, successor in successors.items():
            experiments[successor].ran_on = old.experiments[key].ran_on

        commits = [commit for commit in old.commits if commit.experiment in successors]
        damaged = replace(old, commits=commits).visibly_damaged(self.folder)
        commits = [commit for commit in commits if not _holds_any(commit, damaged)]
        if commits:
            schemas = _merged(old.schemas, schemas)

        self.manifest = Manifest(kind, experiments, schemas)
        # Tools that read the folder expect all of a table's files to have the same columns.
        changed_tables = [name for name, schema in old.schemas.items() if schema != schemas.get(name)]
        adopted = []
        for commit in commits:
            if commit.experiment not in inheritances:
                adopted.append(self._written(Revised(commit, self._read(commit, changed_tables))))
            elif commit.ranges:
                adopted += self._remainder(inheritances[commit.experiment].of(commit, self._read(commit, commit.parts)))
        self._replace_commits(adopted)
        return damaged

    def forget_errors(self, experiment: str, tables: Collection[str], input_ids: Sequence[int]) -> None:
        """Take back the experiment's inputs that have an `error` in these tables, and so no rows in any other.

        `input_ids` has the `input_id` of each of its inputs, which a commit knows by their places.
        """
        commits = []
        for commit in self.manifest.commits:
            stored = self._read(commit, tables) if commit.experiment == experiment else {}
            failed = {input_id for rows in stored.values() for input_id in failed_ids(rows)}
            if not failed:
                commits.append(commit)
                continue
            places = {place for place in ids_of(commit) if input_ids[place] in failed}
            left = {name: without_inputs(rows, failed) for name, rows in stored.items()}
            commits += self._remainder(Revised(replace(commit, errors=0, ranges=ranges_without(commit, places)), left))
        self._replace_commits(commits)

    def forget(self, experiments: Collection[str]) -> None:
        """Take back all the results of these experiments."""
        self._replace_commits([commit for commit in self.manifest.commits if commit.experiment not in experiments])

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
        if taken and not self.is_tentative:
            self._write_manifest()
        self.flushed_at = time.monotonic()

    def _write_results(self, experiment: str, results: list[Result]) -> Commit:
        """Write one part for each table. They count once the manifest has been written with this commit."""
        results = sorted(results, key=lambda result: result.ids.start)
        commit = Commit(
            experiment=experiment,
            ranges=joined(result.ids for result in results),
            errors=sum(result.errors for result in results),
            time=time.time(),
            parts={},
            seconds=time.monotonic() - self.flushed_at,
            pieces=[(result.ids.start, result.ids.stop) for result in results if result.is_piece],
        )
        for name in self.manifest.schemas:
            pieces = [result.tables[name] for result in results if name in result.tables]
            if pieces:
                commit.parts[name] = self._write_part(commit, name, pa.concat_tables(pieces))
        return commit

    def _read(self, commit: Commit, tables: Collection[str]) -> dict[str, pa.Table]:
        return {name: checked_rows(self.folder, part) for name, part in commit.parts.items() if name in tables}

    def _remainder(self, revised: Revised) -> list[Commit]:
        """The commit with its new parts, or nothing if it has no inputs left."""
        return [self._written(revised)] if revised.commit.ranges else []

    def _written(self, revised: Revised) -> Commit:
        commit, tables = revised
        parts = {name: part for name, part in commit.parts.items() if name not in tables}
        parts |= {name: self._write_part(commit, name, rows) for name, rows in tables.items() if len(rows)}
        return replace(commit, parts=parts)

    def _write_part(self, commit: Commit, table: str, rows: pa.Table) -> Part:
        file = part_name(commit, table)
        if self.is_tentative:
            self.tentative_files.append(file)
        return write_part(self.folder, file, conform(rows, self.manifest.schemas[table]))

    def _replace_commits(self, commits: list[Commit]) -> None:
        self.manifest.commits = commits
        if not self.is_tentative:
            self._write_manifest()
            delete_unlisted(self.folder, self.manifest, {*self.found_tables, *self.manifest.schemas})

    def _write_manifest(self) -> None:
        """The report goes first. One that is made while this writer is only adding results may stay."""
        is_first_change = not self.has_changed_results and self.manifest.commits != self.saved_commits
        if is_first_change or self.takes_back_results:
            self.folder.delete(REPORT)
            self.has_changed_results = True
        self.manifest.write(self.folder)
        self.saved_commits = list(self.manifest.commits)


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
