"""What every family does on the way from a job to its plan: survey the data, match labels, and fetch users' code."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fpray.core import usercode
from fpray.core.errors import JobError
from fpray.core.functions import locate_function
from fpray.core.rows import Row, Table
from fpray.core.seeds import sample_ids
from fpray.core.work import Program
from fpray.core.workspace import Workspace
from fpray.families.plans import RunPlan
from fpray.families.settings import RecursionJob
from fpray.inputs.labels import match_labels
from fpray.inputs.source import Source, survey
from fpray.recursion.properties import CustomProperty, FetchedProperty, LabelInTopK, Property

CONTROLLED_INPUTS = 200
"""How many of an experiment's inputs its controls run on."""
KEPT_INPUTS = 100
"""How many of an experiment's inputs its run keeps, for pictures."""


class Planner:
    """Makes one experiment's plan. Whatever is fetched through it becomes part of the experiment's id."""

    def __init__(
        self, source: Source, limit: int | None, seed: int, workspace: Workspace, background: Source | None = None
    ) -> None:
        self.source = source
        self.given_background = background
        self.background = source if background is None else background
        """What `draw` draws from."""
        self.seed = seed
        self.workspace = workspace
        self.ids = range(len(source))[:limit]
        self.survey = workspace.once((source, self.ids), lambda: survey(source.scan(self.ids)))
        self.digests = {"data": f"{self.survey.digest}{source.classes or ''}"} | source.digests
        self.labelled_source = source
        """The source with the model's class numbers, once `match_labels` has found them."""

    def match_labels(
        self, n_classes: int, classes: Sequence[str] | None, aliases: Mapping[str, int] | None = None
    ) -> None:
        """Number the data's labels as the model numbers its classes."""
        self.labelled_source = match_labels(self.source, self.survey.labels, n_classes, classes, aliases)

    def fetch_properties(self, properties: Sequence[Property[Any]], n_classes: int = 0) -> list[Property[Any]]:
        """The properties, ready to be tested. One that this data or model would make pointless is refused."""
        ready = []
        for wanted in properties:
            if wanted.needs_label and self.survey.unlabelled is not None:
                raise JobError(
                    f"properties: `{wanted.name}` needs labels, and input {self.survey.unlabelled} has none."
                )
            if isinstance(wanted, LabelInTopK) and wanted.k >= n_classes:
                raise JobError(
                    f"properties: with {n_classes} classes, every label is in the top {wanted.k}. Lower `k`."
                )
            if isinstance(wanted, CustomProperty):
                function = self.fetch_function(wanted.source, "properties", digest_name=f"code of `{wanted.column}`")
                wanted = FetchedProperty(name="custom", source=wanted.source, function=function)
            ready.append(wanted)
        return ready

    def fetch_function(self, source: str, key: str, digest_name: str) -> Callable[..., Any]:
        """The user's `file.py:function`, which the setting `key` names."""
        path, function_name = locate_function(source, self.workspace.folder, key)
        fetched = usercode.fetch(path, function_name, key)
        self.digests[digest_name] = fetched.digest
        return fetched.value

    def draw(self, count: int, purpose: str) -> list[Any]:
        """A seeded sample of stored inputs, of the whole background, so that no `limit` changes an input's trace."""
        ids = sample_ids(len(self.background), count, self.seed, purpose)
        rows = list(self.background.scan(ids))
        digest_name = f"data for the {purpose}"
        self.digests[digest_name] = self.digests.get(digest_name, "") + survey(rows).digest
        return [row.input for row in rows]

    def controlled_ids(self) -> frozenset[int]:
        """The inputs that controls run on."""
        return frozenset(sample_ids(len(self.ids), CONTROLLED_INPUTS, self.seed, "controls"))

    def kept_ids(self) -> frozenset[int]:
        """The inputs that the run keeps, for pictures."""
        return frozenset(sample_ids(len(self.ids), KEPT_INPUTS, self.seed, "kept"))

    def finish(
        self,
        job: RecursionJob,
        program: Program,
        *,
        title: str,
        shard_size: int,
        tables: Sequence[Table],
        own_rows: Sequence[Row] = (),
        dtype: str | None = None,
        classes: Sequence[str] | None = None,
        probe: Sequence[float] = (),
        seconds: float | None = None,
    ) -> RunPlan:
        """The plan. `RunPlan` says what each argument means, and the program's `model_key` is the model's digest."""
        return RunPlan(
            settings=job,
            title=title,
            source=self.labelled_source,
            n_inputs=len(self.ids),
            digests=self.digests | {"model": program.model_key},
            program=program,
            shard_size=shard_size,
            tables=tables,
            own_rows=own_rows,
            dtype=dtype,
            classes=classes,
            probe=probe,
            seconds=seconds,
            background=self.given_background,
        )
