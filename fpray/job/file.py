"""From a job file and `--set` to validated settings, one for each experiment."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from fpray.core.errors import JobError
from fpray.core.functions import split_function
from fpray.families.settings import IN_MEMORY, Job
from fpray.inputs.settings import NAMED_DATA_SETS
from fpray.job.idle import IDLE_IN_TRACE, refuse_changed
from fpray.job.parsing import parse_yaml, plain, read_yaml
from fpray.job.sweep import expand, leaves
from fpray.job.validate import validate

JobLike = str | PathLike[str] | Mapping[str, Any]
KEYS_OF_PATHS = (".source", "data.background", "training.test")
KEYS_OF_OBJECTS = ("data.source", "model.source")
"""Those that the arguments of `trace` stand for."""


@dataclass(frozen=True)
class JobFile:
    """A job, with its sweep expanded and each point validated."""

    title: str
    """What messages call it."""
    folder: Path
    """Where its relative paths start."""
    points: list[Job]


def load(
    job: JobLike, overrides: Mapping[str, Any] | None = None, *, training: bool | None = False, stage: str | None = None
) -> JobFile:
    """Read a job, and refuse it if a key is wrong or a file is missing.

    `training` says which sort of job is expected. With None, the job's keys decide. `stage` names the block of a
    later stage, which a job that lacks it gets with all its defaults.
    """
    if isinstance(job, Mapping):
        title, folder = "job", Path.cwd()
    else:
        title, folder = str(job), Path(job).absolute().parent

    with blaming(title):
        written = plain(job if isinstance(job, Mapping) else read_yaml(Path(job)))
        if not isinstance(written, dict):
            raise JobError("a job is a mapping of keys, such as `kind:`, `data:` and `model:`.")
        changes = {key: _resolved_path(key, value, folder) for key, value in plain(overrides or {}).items()}

        points = []
        for point in expand(written, changes):
            if stage and point.get(stage) is None:
                point[stage] = {}
            points.append(validate(point, _is_training(point) if training is None else training))

        kinds = sorted({point.kind for point in points})
        if len(kinds) > 1:
            raise JobError(f"kind: a job has one kind, not {' and '.join(kinds)}. Make it two jobs.")
        for validated in points:
            validated.locate(folder)
    return JobFile(title, folder, points)


def load_for_objects(
    kind: str, keys: Mapping[str, Any], overrides: Mapping[str, Any] | None, held: Iterable[str] = ()
) -> Job:
    """The one point of a job whose model and data are in the caller's hands, as are the keys of `data` in `held`."""
    written = plain({"kind": kind, **dict.fromkeys(KEYS_OF_OBJECTS, IN_MEMORY), **keys})
    points = expand(written, plain(overrides or {}) | {f"data.{key}": IN_MEMORY for key in held})
    if len(points) > 1:
        raise JobError("sweep: `trace` runs one experiment. Call it in a loop, or use `run`.")
    job = validate(points[0], training=False)
    refuse_changed(job, IDLE_IN_TRACE)
    for key, value in leaves(points[0]):
        if key in KEYS_OF_OBJECTS and value != IN_MEMORY:
            raise JobError(f"{key}: it has no effect in `trace`, which is given the object itself. Leave this key out.")
    return job


@contextmanager
def blaming(title: str) -> Iterator[None]:
    """Put the job file's name before every complaint about it."""
    try:
        yield
    except JobError as error:
        raise JobError(f"{title}: {error}") from error.__cause__


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """The overrides of `--set KEY=VALUE`, where each value is YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        with blaming(f"--set {assignment}"):
            if not equals or not key.strip():
                raise JobError("write KEY=VALUE, as in `--set data.limit=100`.")
            overrides[key.strip()] = parse_yaml(value)
    return overrides


def _is_training(point: dict[str, Any]) -> bool:
    """A training job may leave out its `kind` and its `training`, and has no `explainer`."""
    return "training" in point or ("kind" not in point and "explainer" not in point)


def _resolved_path(key: str, value: Any, folder: Path) -> Any:
    """A path typed in a shell may start at the working directory, if the job's folder has no such file."""
    if not key.endswith(KEYS_OF_PATHS) or not isinstance(value, str):
        return value
    file_and_function = split_function(value)
    name = file_and_function[0] if file_and_function else value
    here, there = Path(name), folder / name
    if name in NAMED_DATA_SETS or not here.exists():
        return value
    if there.exists() and not there.samefile(here):
        raise JobError(f"{key}: {value} could be {here.absolute()} or {there}. Give the whole path.")
    return str(Path(value).absolute())
