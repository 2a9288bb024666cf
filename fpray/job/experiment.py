"""An experiment is a plan with an id: a hash of all that decides its results, and of nothing else."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from fpray.core.errors import JobError
from fpray.core.settings import identity
from fpray.core.work import Work
from fpray.core.workspace import Workspace
from fpray.families import family
from fpray.families.plans import Plan, RunPlan, TrainingPlan
from fpray.families.settings import RecursionJob
from fpray.job.file import JobFile, blaming
from fpray.job.sweep import leaves

PlanT = TypeVar("PlanT", bound=Plan, covariant=True)
ID_DIGITS = 11


@dataclass(frozen=True)
class Experiment(Generic[PlanT]):
    """One point of a job, or one later stage of it, with its id."""

    plan: PlanT
    folder: Path | None = None
    """Where its job's relative paths start."""
    point: RecursionJob | None = None
    """For a recursion of a job file: its settings before planning filled them in."""

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What the id is a hash of. A run keeps it, so that it can say what has changed."""
        digests = {name: _hash(digest) for name, digest in self.plan.digests.items()}
        return {"settings": identity(self.plan.settings), "inputs": self.plan.n_inputs, "content": digests}

    @cached_property
    def id(self) -> str:
        return _hash(self.identity)

    @property
    def name(self) -> str:
        return self.plan.name

    @property
    def settings(self) -> dict[str, Any]:
        """All of them, as a run or a model's card records them."""
        return asdict(self.plan.settings)

    def work(self, shards: Iterable[range]) -> Work:
        """The plan's program on these shards, as the cluster takes it."""
        plan = self.plan
        return Work(
            key=self.id,
            program=plan.program,
            reader=plan.source,
            shards=shards,
            resources=plan.settings.resources,
            is_in_a_store=plan.source.is_in_a_store,
        )


def plan_run(job: JobFile) -> list[Experiment[RunPlan]]:
    """Each point of a job for `fpray run`, followed by its later stages."""
    workspace = Workspace(job.folder)
    experiments: dict[str, Experiment[RunPlan]] = {}
    with blaming(job.title):
        for point in job.points:
            assert isinstance(point, RecursionJob)
            its_family = family(point.kind)
            recursion = Experiment(its_family.plan_files(point, workspace), job.folder, point)
            for experiment in with_stages(point, recursion, workspace):
                _add(experiments, experiment)
    return list(experiments.values())


def with_stages(job: RecursionJob, recursion: Experiment[RunPlan], workspace: Workspace) -> list[Experiment[RunPlan]]:
    """The experiment of this point of a job, and then its later stages."""
    stages = family(job.kind).plan_stages(job, recursion.plan, recursion.id, workspace)
    return [recursion, *(Experiment(stage, recursion.folder) for stage in stages)]


def plan_training(job: JobFile) -> list[Experiment[TrainingPlan]]:
    """Each point of a job for `fpray train`."""
    workspace = Workspace(job.folder)
    experiments: dict[str, Experiment[TrainingPlan]] = {}
    with blaming(job.title):
        for point in job.points:
            _add(experiments, Experiment(family(point.kind).plan_training(point, workspace), job.folder))
    return list(experiments.values())


def _add(experiments: dict[str, Experiment[PlanT]], experiment: Experiment[PlanT]) -> None:
    if experiment.id in experiments:
        twin = experiments[experiment.id]
        raise JobError(f"sweep: `{twin.name}` and `{experiment.name}` are the same experiment. Drop one.")
    experiments[experiment.id] = experiment


def _hash(value: Any) -> str:
    digest = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
    # It starts with a letter, so that no spreadsheet takes "1234e5678901" for a number.
    return "x" + digest[:ID_DIGITS]


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """How one identity differs from another, in words."""
    before = dict(leaves(old["settings"]))
    after = dict(leaves(new["settings"]))
    changes = [
        f"{key} was {json.dumps(before.get(key))} and is {json.dumps(after.get(key))}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]

    has_other_size = old["inputs"] != new["inputs"]
    if has_other_size:
        changes.append(f"the data had {old['inputs']:,} inputs and has {new['inputs']:,}")
    for name, digest in old["content"].items():
        is_same = new["content"].get(name, digest) == digest
        is_told_already = name == "data" and has_other_size
        if not is_same and not is_told_already:
            changes.append("the model's weights or code changed" if name == "model" else f"the {name} changed")
    return changes or [f"the {name} changed" for name in new["content"] if name not in old["content"]]


def fewest_differences(old: dict[str, Any], candidates: Iterable[dict[str, Any]]) -> list[str]:
    """How the identity that is most like `old` differs from it. Without candidates, there are no differences."""
    return min((differences(old, candidate) for candidate in candidates), key=len, default=[])
