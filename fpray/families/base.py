"""What a family is to the rest of fpray: settings that turn themselves into a plan."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from fpray.core.errors import JobError
from fpray.core.functions import split_function
from fpray.core.settings import Resources, Settings, setting
from fpray.core.work import Columns, InputRow, Record, Tables
from fpray.core.workspace import Workspace
from fpray.inputs.settings import Data

if TYPE_CHECKING:
    from fpray.inputs.source import Source

T = TypeVar("T")
CONTROL_SAMPLE = 200
KEPT_SAMPLE = 100
"""How many of an experiment's inputs its run keeps, for pictures."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One experiment, checked and ready to run anywhere."""

    settings: "Job"
    """With every default that depends on the data or the model filled in."""
    source: "Source"
    n_inputs: int
    shard_size: int
    """It follows from the job alone, so that every run puts the same inputs in a batch."""
    digests: dict[str, str]
    """Hashes of what the settings only point to, at least `data` and `model`."""
    load: Callable[[str], Any]
    start: Callable[[Any], Callable[[list[InputRow]], Any]]
    pooled: bool = False
    memory: int = 0
    untried: bool = False
    """These five are as in `Work`."""
    probe: list[float] = field(default_factory=list)
    """Some outputs of the model. A hash can't see all that a model reads; these show that it changed."""
    columns: dict[str, Columns] = field(default_factory=dict)
    """The family's own columns, by table."""
    tables: Tables = field(default_factory=dict)
    """Rows that belong to the whole experiment, and to no input."""
    facts: Record = field(default_factory=dict)
    """For the `experiments` view, or a model's card."""
    seconds: float | None = None
    """About how long one core of this machine would take, where the pre-flight can tell."""
    reads: str | None = None
    """For a sequel: a query in `analysis/` with a row for each input, which becomes that input's `columns`.

    Such work waits for all the rest, and gets whole shards of inputs drawn at random.
    """

    @property
    def follows(self) -> str | None:
        """For a sequel: the id of the experiment that its rows add to."""
        return self.facts.get("follows")

    @classmethod
    def for_training(
        cls,
        job: "Job",
        source: "Source",
        data: str,
        model: str,
        train: Callable[[str, list[InputRow]], Any],
        facts: Record,
    ) -> Self:
        """One shard of all the rows. `train` takes it and a device, and gives a model folder's files."""
        return cls(
            settings=job,
            source=source,
            n_inputs=len(source),
            shard_size=len(source),
            digests={"data": data, "model": model},
            load=str,
            start=lambda device: partial(train, device),
            facts=facts,
        )


@dataclass(frozen=True, kw_only=True)
class Job(Settings):
    """One point of a job file's sweep. Nothing here imports torch until `plan` is called."""

    kind: str
    name: str | None = setting(None, identity=False)
    """What tables call the experiment. By default, the values that its case and the sweep gave it."""
    data: Data
    seed: int = setting(0, ge=0, lt=2**32)
    resources: Resources = setting(Resources(), identity=False)

    @classmethod
    def spelt_out(cls, point: dict[str, Any]) -> dict[str, Any]:
        """A job as it was written, with its short forms in full."""

        def block(name: str) -> dict[str, str]:
            return {"name": "custom", "source": name} if split_function(name) else {"name": name}

        if not isinstance(listed := point.get("properties"), list):
            return point
        return point | {"properties": [block(item) if isinstance(item, str) else item for item in listed]}

    def locate(self, folder: Path) -> None:
        """Refuse at once a job whose files are missing."""

    def plan(self, workspace: Workspace) -> Plan:
        """Open the data, build the model, and try them."""
        raise NotImplementedError

    def sequels(self, plan: Plan, experiment: str, name: str, workspace: Workspace) -> list[Plan]:
        """Further work on the experiment that has this plan, id and name."""
        return []


@dataclass(frozen=True, kw_only=True)
class RecursionJob(Job):
    max_steps: int = setting(100, ge=1)
    """The most applications of the explainer, counting the last, which shows that nothing changes."""
    max_errors: float = setting(0.01, identity=False, ge=0, le=1)
    """The share of an experiment's inputs that may be errors before the run counts as failed."""

    def plan_in_memory(self, model: Any, inputs: Any, labels: Any) -> Plan:
        """The plan for a model and inputs that the caller holds."""
        raise NotImplementedError

    def compare_backends(self, workspace: Workspace) -> list[Record]:
        """A row for each thing that the model's back ends are compared on, with `agree`."""
        raise JobError(f"--compare-backends: the model of a `{self.kind}` job has only one back end.")


class Family(NamedTuple):
    job: type[RecursionJob]
    training: type[Job] | None = None
