"""What a family is to the rest of fpray: a folder whose files have agreed names.

| file | holds |
| --- | --- |
| `__init__.py` | `FAMILY`, which names the settings and the rows. None of these three files imports torch |
| `plan.py` | `plan_files` and `plan_objects` |
| `pictures.py` | `PICTURES` |
| `sql/` | named queries, and its parts of the general ones |
| `train.py` | `plan_training`, if it trains models |
| `compare.py` | `compare_backends`, if its model has several |
| a folder for each later stage | `plan.py` with `plan_stages`, and its own `sql/` |

All but the first are imported when they are needed, so that a bad job is refused before torch is loaded.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from importlib.resources import files
from importlib.resources.abc import Traversable
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fpray.core.errors import JobError
from fpray.core.rows import Row
from fpray.core.work import Record
from fpray.core.workspace import Workspace
from fpray.families.settings import Job, RecursionJob

if TYPE_CHECKING:
    from fpray.families.pictures import Pictures
    from fpray.families.plans import LaterStage, RunPlan, TrainingPlan


@dataclass(frozen=True, kw_only=True)
class Family:
    """One kind of explainer: its settings and rows, and the way to the rest of its folder."""

    package: str
    job: type[RecursionJob]
    rows: tuple[type[Row], ...]
    """The row types that it declares, those of its later stages included."""
    training_job: type[Job] | None = None
    staged_jobs: Mapping[str, type[RecursionJob]] = field(default_factory=dict)
    """A job that has one of these blocks is of that type, and is followed by the stages in the folder of that name."""
    standing_stages: tuple[str, ...] = ()
    """The folders whose stages follow every job, and `trace` too. They are all measurements."""
    model_digests: tuple[str, ...] = ("model",)
    """The digests of a plan that together make `experiments.model_digest`."""
    takes_truth: bool = False
    """Its explanations can be held against the `truth` that a caller gives to `trace`."""
    controlled_tables: tuple[str, ...] = ()
    """Those that have rows only for the inputs that controls run on. Each is named like the key that asks for it."""
    corrected_tables: tuple[str, ...] = ()
    """Those in which a release stored false values. `sql/_corrected_TABLE.sql` gives the right ones."""
    headline_columns: tuple[str, ...] = ()
    """Those of its own part of `summary` that a terminal shows before the general ones."""

    def plan_files(self, job: RecursionJob, workspace: Workspace) -> "RunPlan":
        """Open the job's data, build its model, and try them."""
        return self._module("plan").plan_files(job, workspace)

    def plan_objects(self, job: RecursionJob, model: Any, inputs: Any, labels: Any, **held: Any) -> "RunPlan":
        """The plan for a model and inputs that the caller holds. `held` stands for keys of the job's `data`."""
        if block := self._stage_block(job):
            raise JobError(f"{block}: `trace` runs the recursion alone. Use `fpray.run`, which takes this block.")
        return self._module("plan").plan_objects(job, model, inputs, labels, **held)

    def plan_stages(
        self, job: RecursionJob, plan: "RunPlan", experiment_id: str, workspace: Workspace
    ) -> list["LaterStage"]:
        """The later stages that the job asks for, after the experiment that has this plan and id."""
        folders = list(self.standing_stages)
        if block := self._stage_block(job):
            folders.append(block)
        stages = []
        for folder in folders:
            stages += self._module(f"{folder}.plan").plan_stages(job, plan, experiment_id, workspace)
        return stages

    def plan_training(self, job: Job, workspace: Workspace) -> "TrainingPlan":
        """Open the data that the job trains on."""
        return self._module("train").plan_training(job, workspace)

    def compare_backends(self, job: RecursionJob, workspace: Workspace) -> list[Record]:
        """A row for each thing that the model's back ends are compared on, with the column `agree`."""
        if find_spec(f"{self.package}.compare") is None:
            raise JobError(f"--compare-backends: the model of a `{job.kind}` job has only one back end.")
        return self._module("compare").compare_backends(job, workspace)

    @property
    def pictures(self) -> "Pictures":
        """What a report draws of its runs."""
        return self._module("pictures").PICTURES

    @property
    def sql_folders(self) -> list[Traversable]:
        """Those that it has, of its own and of its later stages."""
        home = files(self.package)
        stages = [*self.standing_stages, *self.staged_jobs]
        folders = [home / "sql", *(home / stage / "sql" for stage in stages)]
        return [folder for folder in folders if folder.is_dir()]

    def _module(self, name: str) -> ModuleType:
        return import_module(f"{self.package}.{name}")

    def _stage_block(self, job: RecursionJob) -> str | None:
        for block, job_type in self.staged_jobs.items():
            if isinstance(job, job_type):
                return block
        return None
