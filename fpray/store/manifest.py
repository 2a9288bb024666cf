"""`run.json`: the experiments, and the parts that count. Replacing this one file is a commit."""

import base64
import json
import math
import zlib
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

import pyarrow as pa

from fpray.core.errors import JobError, RunError
from fpray.core.work import Columns
from fpray.store.folder import Folder

FORMAT, MANIFEST = 1, "run.json"
EXPERIMENTS: Columns = {
    **dict.fromkeys(("experiment", "run", "name", "kind", "explainer"), str),
    **dict.fromkeys(("position", "inputs", "done", "errors"), int),
    **dict.fromkeys(("settings", "versions", "device", "dtype", "data_digest", "model_digest"), str),
    "classes": list[str],
}
"""The columns of the view that is made from the manifest."""


class Part(NamedTuple):
    file: str
    size: int
    crc32: int


@dataclass
class Commit:
    """Whole inputs of one experiment, with their rows in every table."""

    experiment: str
    ranges: list[tuple[int, int]]
    errors: int
    time: float
    parts: dict[str, Part]
    seconds: float = 0
    """Since the commit before, or since the work began."""

    @property
    def inputs(self) -> int:
        return sum(stop - start for start, stop in self.ranges)


@dataclass
class Entry:
    """An experiment, as the run remembers it."""

    name: str
    inputs: int
    identity: dict[str, Any]
    settings: dict[str, Any]
    facts: dict[str, Any]
    probe: list[float]
    ran_on: list[dict[str, Any]] = field(default_factory=list)
    """Each device and set of versions that has worked on it."""

    def behaves_like(self, other: Self) -> bool:
        """Do their models give the same outputs, up to another machine's rounding?"""
        scale = max((abs(value) for value in self.probe if math.isfinite(value)), default=0)
        return not any(abs(a - b) > 1e-3 * scale for a, b in zip(self.probe, other.probe, strict=False))


@dataclass
class Manifest:
    kind: str
    experiments: dict[str, Entry] = field(default_factory=dict)
    schemas: dict[str, pa.Schema] = field(default_factory=dict)
    commits: list[Commit] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Folder) -> Self | None:
        if (content := folder.read(MANIFEST)) is None:
            return None
        try:
            raw = json.loads(content)
            if raw["format"] != FORMAT:
                raise RunError(f"{folder} has format {raw['format']}, and this fpray reads {FORMAT}. Upgrade.")
            commits = [c | {"parts": {t: Part(*p) for t, p in c["parts"].items()}} for c in raw["commits"]]
            return cls(
                raw["kind"],
                {key: Entry(**entry) for key, entry in raw["experiments"].items()},
                {t: pa.ipc.read_schema(pa.py_buffer(base64.b64decode(s))) for t, s in raw["schemas"].items()},
                [Commit(**commit) for commit in commits],
            )
        except (ValueError, KeyError, TypeError, OSError) as error:
            raise RunError(f"{folder}/{MANIFEST} is damaged, or is not fpray's: {error!r}") from error

    @classmethod
    def need(cls, folder: Folder) -> Self:
        if (manifest := cls.read(folder)) is None:
            raise JobError(f"{folder} is not a run: it has no {MANIFEST}. Give the `--out` of `fpray run`.")
        return manifest

    def write(self, folder: Folder) -> None:
        raw = {
            "format": FORMAT,
            "kind": self.kind,
            "experiments": {key: asdict(entry) for key, entry in self.experiments.items()},
            "schemas": {t: base64.b64encode(schema.serialize()).decode() for t, schema in self.schemas.items()},
            "commits": [vars(commit) for commit in self.commits],
        }
        folder.write(MANIFEST, json.dumps(raw).encode())

    @property
    def recursions(self) -> dict[str, Entry]:
        """The experiments, less those that only work on another's results."""
        return {key: entry for key, entry in self.experiments.items() if "follows" not in entry.facts}

    def of(self, experiment: str) -> list[Commit]:
        return [commit for commit in self.commits if commit.experiment == experiment]

    def done(self, experiment: str) -> int:
        return sum(commit.inputs for commit in self.of(experiment))

    def errors(self, experiment: str) -> int:
        return sum(commit.errors for commit in self.of(experiment))

    def missing(self, experiment: str) -> list[range]:
        """The inputs that no commit holds."""
        held = sorted(tuple(pair) for commit in self.of(experiment) for pair in commit.ranges)
        stops = [0, *(stop for _, stop in held)]
        starts = [*(start for start, _ in held), self.experiments[experiment].inputs]
        return [gap for gap in map(range, stops, starts) if gap]

    def parts(self, table: str) -> list[Part]:
        return [commit.parts[table] for commit in self.commits if table in commit.parts]

    def damaged(self, folder: Folder) -> list[str]:
        parts = (part for commit in self.commits for part in commit.parts.values())
        return [part.file for part in parts if zlib.crc32(folder.read(part.file) or b"") != part.crc32]
