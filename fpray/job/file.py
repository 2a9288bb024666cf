"""From a job file and `--set` to validated settings, one for each experiment."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from fpray.core.errors import JobError
from fpray.core.functions import split_function
from fpray.families.base import Job
from fpray.inputs.settings import NAMED
from fpray.job.sweep import expand
from fpray.job.validate import validate

JobLike = str | PathLike[str] | Mapping[str, Any]
MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1 << 20, 100_000, 20


@dataclass(frozen=True)
class JobFile:
    title: str
    """What messages call it."""
    folder: Path
    points: list[Job]


def load(
    job: JobLike, overrides: Mapping[str, Any] | None = None, *, training: bool | None = False, audit: bool = False
) -> JobFile:
    """`training` says which sort of job is expected. With None, the job's keys decide.

    `audit` gives the default `audit` block to a job that has none.
    """
    title, folder = ("job", Path.cwd()) if isinstance(job, Mapping) else (str(job), Path(job).absolute().parent)
    with blaming(title):
        raw = plain(job if isinstance(job, Mapping) else _read(Path(job)))
        if not isinstance(raw, dict):
            raise JobError("a job is a mapping of keys, such as `kind: features`, `data:` and `model:`.")
        given = {key: _from_here(key, value, folder) for key, value in plain(overrides or {}).items()}
        written = [p | {"audit": {}} if audit and p.get("audit") is None else p for p in expand(raw, given)]
        points = [validate(p, _is_training(p) if training is None else training) for p in written]
        if len(kinds := {point.kind for point in points}) > 1:
            raise JobError(f"kind: a job has one kind, not {' and '.join(sorted(kinds))}. Make it two jobs.")
        for point in points:
            point.locate(folder)
    return JobFile(title, folder, points)


def _is_training(point: dict[str, Any]) -> bool:
    return "training" in point or ("kind" not in point and "explainer" not in point)


@contextmanager
def blaming(title: str) -> Iterator[None]:
    """Put the job file's name before every complaint about it."""
    try:
        yield
    except JobError as error:
        raise JobError(f"{title}: {error}") from error.__cause__


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """`--set KEY=VALUE`, where the value is YAML."""
    found = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        with blaming(f"--set {assignment}"):
            if not equals or not key.strip():
                raise JobError("write KEY=VALUE, as in `--set data.limit=100`.")
            found[key.strip()] = _parse(value)
    return found


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise JobError(f"the job file can't be read: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise JobError("a job file is YAML of at most 1 MB.")
    return _parse(content)


def _parse(text: str | bytes) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise JobError(f"not valid YAML{f' at line {mark.line + 1}' if mark else ''}: {problem}.") from error


def plain(value: Any) -> Any:
    """A copy as JSON would hold it, in which YAML's aliases share nothing."""
    count = 0

    def copy(item: Any, depth: int) -> Any:
        nonlocal count
        if (count := count + 1) > MAX_VALUES or depth > MAX_DEPTH:
            raise JobError(f"a job holds at most {MAX_VALUES:,} values, nested at most {MAX_DEPTH} deep.")
        if isinstance(item, Mapping):
            return {str(key): copy(inner, depth + 1) for key, inner in item.items()}
        if isinstance(item, list | tuple | range):
            return [copy(inner, depth + 1) for inner in item]
        return json.loads(json.dumps(item, default=lambda other: getattr(other, "tolist", other.__str__)()))

    return copy(value, 0)


def _from_here(key: str, value: Any, folder: Path) -> Any:
    """A path typed in a shell may start at the working directory, if the job's folder has no such file."""
    if not (key.endswith((".source", "training.test")) and isinstance(value, str)):
        return value
    name = (split_function(value) or [value])[0]
    here, there = Path(name), folder / name
    if name in NAMED or not here.exists():
        return value
    if there.exists() and not there.samefile(here):
        raise JobError(f"{key}: {value} could be {here.absolute()} or {there}. Give the whole path.")
    return str(Path(value).absolute())
