"""An experiment's identity: a hash of all that decides its results, and of nothing else."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fpray.core.errors import JobError
from fpray.core.settings import identity
from fpray.core.work import Program, Work
from fpray.core.workspace import Workspace
from fpray.families.base import Plan
from fpray.job.file import JobFile, blaming
from fpray.job.sweep import leaves


@dataclass(frozen=True)
class Experiment:
    plan: Plan
    folder: Path | None = None
    """Where its job's relative paths start."""

    @cached_property
    def identity(self) -> dict[str, Any]:
        digests = {name: _hash(digest) for name, digest in self.plan.digests.items()}
        return {"settings": identity(self.plan.settings), "inputs": self.plan.n_inputs, "content": digests}

    @cached_property
    def id(self) -> str:
        return _hash(self.identity)

    @property
    def name(self) -> str:
        return self.plan.settings.name or self.plan.facts.get("explainer") or self.plan.digests["model"]

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self.plan.settings)

    def work(self, shards: Iterable[range]) -> Work:
        plan = self.plan
        program = Program(
            model_key=plan.digests["model"],
            load=plan.load,
            start=plan.start,
            pooled=plan.pooled,
            memory=plan.memory,
            untried=plan.untried,
        )
        return Work(key=self.id, program=program, reader=plan.source, shards=shards, resources=plan.settings.resources)


def _hash(value: Any) -> str:
    # It starts with a letter, so that no spreadsheet takes "1234e5678901" for a number.
    return "x" + hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:11]


def plan(job: JobFile) -> list[Experiment]:
    workspace = Workspace(job.folder)
    found: dict[str, Experiment] = {}
    with blaming(job.title):
        for point in job.points:
            experiment = Experiment(point.plan(workspace), job.folder)
            if twin := found.get(experiment.id):
                raise JobError(f"sweep: `{twin.name}` and `{experiment.name}` are the same experiment. Drop one.")
            found[experiment.id] = experiment
            for planned in point.sequels(experiment.plan, experiment.id, experiment.name, workspace):
                sequel = Experiment(planned, job.folder)
                found[sequel.id] = sequel
    return list(found.values())


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """How one identity differs from another, in words."""
    before, after = dict(leaves(old["settings"])), dict(leaves(new["settings"]))
    changes = [
        f"{key} was {json.dumps(before.get(key))} and is {json.dumps(after.get(key))}"
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    ]
    changed = [name for name, digest in old["content"].items() if new["content"].get(name, digest) != digest]
    if old["inputs"] != new["inputs"]:
        changes.append(f"the data had {old['inputs']:,} inputs and has {new['inputs']:,}")
        changed = [name for name in changed if name != "data"]
    words = {"model": "the model's weights or code changed"}
    return changes + [words.get(name, f"the {name} changed") for name in changed]
