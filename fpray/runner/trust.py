"""Whether `verify` may run the code that a run's job names, without being told that it may.

It may if this user has run that very job, with that very code. Nothing in a run's folder can show that, as its author
wrote all of it. So each job with code leaves a mark in the user's own state folder.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fpray.core.errors import JobError
from fpray.core.functions import split_function
from fpray.core.printable import printable
from fpray.families.plans import LaterStage, RunPlan
from fpray.job.experiment import Experiment
from fpray.models.locate import local_path
from fpray.store.folder import Folder
from fpray.store.manifest import Manifest


class Code(NamedTuple):
    """A `file.py:function` of a job."""

    key: str
    path: Path
    function: str


class ForeignCodeError(JobError):
    """A run's job names code that the user has not asked to run. `finding` lists it."""

    def __init__(self, finding: str) -> None:
        super().__init__(
            f"{finding}\nRead it first. Then give --trust-code (in Python, trust_code=True), or your own --job."
        )
        self.finding = finding


def remember(experiments: Sequence[Experiment[RunPlan]]) -> None:
    """Mark these as experiments that the user has run. Where no mark can be left, `verify` will ask."""
    for experiment in experiments:
        if experiment.folder is None or isinstance(experiment.plan, LaterStage):
            continue
        settings = json.loads(json.dumps(experiment.settings))  # As a run stores them.
        if _code_in(settings, experiment.folder):
            with suppress(OSError, RuntimeError):  # The latter, for a user without a home.
                mark = _mark(settings, experiment.folder)
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()


def refuse_foreign_code(folder: Folder, manifest: Manifest) -> None:
    """Refuse a run whose job has code, unless the user has run it. Nothing is imported or run to find that out."""
    entries = [entry for key, entry in manifest.recursions.items() if manifest.done(key)]
    job_folders = {Path(entry.facts.job_folder) for entry in entries if entry.facts.job_folder is not None}
    all_code: set[Code] = set()
    is_foreign = False
    # fpray gives all entries one folder. Where they differ, any entry's paths might start at any of them.
    for job_folder in job_folders:
        for entry in entries:
            code = _code_in(entry.settings, job_folder)
            all_code.update(code)
            if code and not _is_marked(entry.settings, job_folder):
                is_foreign = True
    if not is_foreign:
        return
    lines = [f"{folder} was written elsewhere, or its code has changed. To verify it is to run this, and its imports:"]
    lines += [f"  {code.key}: {code.path}:{code.function}" for code in sorted(all_code)]
    raise ForeignCodeError("\n".join(map(printable, lines)))


def _code_in(settings: dict[str, Any], job_folder: Path) -> list[Code]:
    """Every value that has the form of code counts, so that no family and no new key can be overlooked."""
    found = []
    for key, text in _texts(settings):
        file_and_function = split_function(text)
        # A sweep over functions names its experiments after them.
        if file_and_function and key != "name":
            file, function = file_and_function
            found.append(Code(key, local_path(file, job_folder), function))
    return found


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text within a value of JSON, with its dotted key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item, f"{key}.{name}" if key else name)


def _is_marked(settings: dict[str, Any], job_folder: Path) -> bool:
    try:
        return _mark(settings, job_folder).is_file()
    except (OSError, RuntimeError, ValueError):
        return False


def _mark(settings: dict[str, Any], job_folder: Path) -> Path:
    """An empty file, whose name is a hash of the job's folder, its settings and the files of its code."""
    contents = sorted(_content_digest(code) for code in _code_in(settings, job_folder))
    described = json.dumps([str(job_folder), settings, contents], sort_keys=True)
    return _state_folder() / "fpray" / "jobs" / hashlib.sha256(described.encode()).hexdigest()


def _content_digest(code: Code) -> tuple[str, str]:
    content = code.path.read_bytes() if code.path.is_file() else b""
    return str(code.path), hashlib.sha256(content).hexdigest()


def _state_folder() -> Path:
    chosen = Path(os.environ.get("XDG_STATE_HOME", ""))
    return chosen if chosen.is_absolute() else Path.home() / ".local" / "state"
