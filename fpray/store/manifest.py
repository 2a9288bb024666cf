"""`run.json`: the experiments, and the parts that count. Replacing this one file is a commit."""

import base64
import json
import math
import re
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

import pyarrow as pa

from fpray.core.errors import JobError, RunError
from fpray.store.folder import Folder

TABLE_NAME = re.compile(r"[\w-]+")
PART_NAME = re.compile(r"[\w-]+/\w+-\d{9,}-[0-9a-f]{8}\.parquet")
"""The names that parts are given. No other file of a table's folder is ever read or deleted."""
FORMAT = 1
MANIFEST = "run.json"
PROBE_TOLERANCE = 1e-3
"""As a share of a model's largest output: more than another machine's rounding comes to."""


class Part(NamedTuple):
    """One Parquet file of a table, as it was written."""

    file: str
    size: int
    crc32: int

    def is_whole(self, content: bytes | None) -> bool:
        """Is this what was written?"""
        return content is not None and zlib.crc32(content) == self.crc32


@dataclass
class Commit:
    """Whole inputs of one experiment, with their rows in every table."""

    experiment: str
    ranges: list[tuple[int, int]]
    """The inputs' ids, as the start and the stop of each stretch."""
    errors: int
    time: float
    parts: dict[str, Part]
    """By table."""
    seconds: float = 0
    """Since the commit before, or since the work began."""
    pieces: list[tuple[int, int]] = field(default_factory=list)
    """The start and the stop of each batch that was not a whole shard, such as half of one that failed."""

    @property
    def inputs(self) -> int:
        return sum(stop - start for start, stop in self.ranges)


@dataclass
class Facts:
    """What a run knows of an experiment beyond its settings. None of it is part of the id."""

    explainer: str | None = None
    dtype: str | None = None
    classes: list[str] | None = None
    job_folder: str | None = None
    """Where its job's relative paths start."""
    follows: str | None = None
    """For a later stage: the id of the experiment that its rows are filed under."""
    is_measurement: bool | None = None
    """For a later stage: it is part of its experiment's results, and no work that is worth listing by itself."""
    notes: list[str] | None = None
    """What planning found that the summary should say of its data, in sentences."""


@dataclass
class Entry:
    """An experiment or a later stage, as the run remembers it."""

    name: str
    inputs: int
    identity: dict[str, Any]
    """What its id is a hash of."""
    settings: dict[str, Any]
    facts: Facts
    probe: list[float]
    """Some outputs of its model."""
    ran_on: list[dict[str, Any]] = field(default_factory=list)
    """Each device and set of versions that has worked on it."""

    def behaves_like(self, other: Self) -> bool:
        """Do their models give the same outputs, up to another machine's rounding?"""
        scale = max((abs(output) for output in self.probe if math.isfinite(output)), default=0)
        differences = [abs(one - another) for one, another in zip(self.probe, other.probe, strict=False)]
        return not any(difference > PROBE_TOLERANCE * scale for difference in differences)


@dataclass
class Manifest:
    """All that a run folder holds, by experiment id and by table name."""

    kind: str
    experiments: dict[str, Entry] = field(default_factory=dict)
    schemas: dict[str, pa.Schema] = field(default_factory=dict)
    commits: list[Commit] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Folder) -> Self | None:
        """The folder's manifest, or None if it has none."""
        content = folder.read(MANIFEST)
        if content is None:
            return None
        try:
            written = json.loads(content)
            if written["format"] != FORMAT:
                raise RunError(f"{folder} has format {written['format']}, and this fpray reads {FORMAT}. Upgrade.")
            manifest = cls(
                kind=written["kind"],
                experiments={key: _read_entry(entry) for key, entry in written["experiments"].items()},
                schemas={table: _read_schema(schema) for table, schema in written["schemas"].items()},
                commits=[_read_commit(commit) for commit in written["commits"]],
            )
        except (ValueError, KeyError, TypeError, OSError) as error:
            raise RunError(f"{folder}/{MANIFEST} is damaged, or is not fpray's: {error!r}") from error
        manifest.refuse_other_files(folder)
        return manifest

    def refuse_other_files(self, folder: Folder) -> None:
        """A run may come from anybody, so its manifest must lead to no file but its own parts."""
        parts = [part for commit in self.commits for part in commit.parts.values()]
        strays = [name for name in self.schemas if not TABLE_NAME.fullmatch(name)]
        strays += [part.file for part in parts if not PART_NAME.fullmatch(str(part.file))]
        if strays:
            raise RunError(
                f"{folder}/{MANIFEST} is damaged, or is not fpray's: it lists {strays[0]}, which is no part."
            )

    @classmethod
    def need(cls, folder: Folder) -> Self:
        """The manifest of a folder that has to be a run."""
        manifest = cls.read(folder)
        if manifest is None:
            raise JobError(f"{folder} is not a run: it has no {MANIFEST}. Give the `--out` of `fpray run`.")
        return manifest

    def write(self, folder: Folder) -> None:
        """Replace the folder's manifest with this one, in one step."""
        written = {
            "format": FORMAT,
            "kind": self.kind,
            "experiments": {key: _written_entry(entry) for key, entry in self.experiments.items()},
            "schemas": {table: base64.b64encode(schema.serialize()).decode() for table, schema in self.schemas.items()},
            "commits": [vars(commit) for commit in self.commits],
        }
        folder.write(MANIFEST, json.dumps(written).encode())

    @property
    def recursions(self) -> dict[str, Entry]:
        """The experiments, without their later stages."""
        return {key: entry for key, entry in self.experiments.items() if entry.facts.follows is None}

    def of(self, experiment: str) -> list[Commit]:
        """An experiment's commits."""
        return [commit for commit in self.commits if commit.experiment == experiment]

    def done(self, experiment: str) -> int:
        """How many of its inputs are committed."""
        return sum(commit.inputs for commit in self.of(experiment))

    def errors(self, experiment: str) -> int:
        """How many of its committed inputs are errors."""
        return sum(commit.errors for commit in self.of(experiment))

    def committed(self, experiment: str) -> list[range]:
        """The ids of its committed inputs, in rising stretches."""
        stretches = [range(start, stop) for commit in self.of(experiment) for start, stop in commit.ranges]
        return sorted(stretches, key=lambda stretch: stretch.start)

    def batches(self, experiment: str, ids: Iterable[int], shard_size: int) -> list[range]:
        """The ids that ran together with these committed ones."""
        found = set()
        commits = self.of(experiment)
        n_inputs = self.experiments[experiment].inputs
        for input_id in ids:
            commit = next(commit for commit in commits if _stretch_with(input_id, commit.ranges))
            first = input_id - input_id % shard_size
            found.add(_stretch_with(input_id, commit.pieces) or range(first, min(first + shard_size, n_inputs)))
        return sorted(found, key=lambda batch: batch.start)

    def missing(self, experiment: str) -> list[range]:
        """The ids of the inputs that no commit holds, in rising stretches."""
        gaps = []
        next_id = 0
        for stretch in self.committed(experiment):
            gaps.append(range(next_id, stretch.start))
            next_id = stretch.stop
        gaps.append(range(next_id, self.experiments[experiment].inputs))
        return [gap for gap in gaps if gap]

    def parts(self, table: str) -> list[Part]:
        """A table's parts, of all experiments."""
        return [commit.parts[table] for commit in self.commits if table in commit.parts]

    def damaged(self, folder: Folder) -> list[str]:
        """The files that are gone, or whose bytes are not those that were committed. This reads them all."""
        parts = [part for commit in self.commits for part in commit.parts.values()]
        return [part.file for part in parts if not part.is_whole(folder.read(part.file))]

    def visibly_damaged(self, folder: Folder) -> list[str]:
        """As many of those as a listing leads to. Only a part that is newer than the folder's manifest is read."""
        if not self.commits:
            return []
        committed_at = folder.entries()[MANIFEST].modified
        damaged = []
        for table in self.schemas:
            listed = folder.entries(table)
            for part in self.parts(table):
                entry = listed.get(part.file)
                is_untouched = entry is not None and entry.size == part.size and entry.modified <= committed_at
                if not is_untouched and not part.is_whole(folder.read(part.file)):
                    damaged.append(part.file)
        return damaged


def _stretch_with(input_id: int, stretches: list[tuple[int, int]]) -> range | None:
    return next((range(start, stop) for start, stop in stretches if start <= input_id < stop), None)


def _read_entry(written: dict[str, Any]) -> Entry:
    written["facts"] = Facts(**written["facts"])
    return Entry(**written)


def _written_entry(entry: Entry) -> dict[str, Any]:
    known_facts = {name: fact for name, fact in asdict(entry.facts).items() if fact is not None}
    return asdict(entry) | {"facts": known_facts}


def _read_schema(written: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))


def _read_commit(written: dict[str, Any]) -> Commit:
    written["parts"] = {table: Part(*part) for table, part in written["parts"].items()}
    return Commit(**written)
