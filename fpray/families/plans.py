"""A plan is one point of a job, checked and ready to run anywhere. It is what a family hands to the runner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from fpray.core.rows import Row, Table
from fpray.core.work import Program, Record
from fpray.families.settings import Job
from fpray.inputs.source import Source

# Some digests that only some plans have, by what messages call them.
READING = "reading of the labels"
OWN_BOS = "handling of a text's own BOS"
LONG_ANSWERS = "ranking of answers of several tokens"
PARTS = "cutting of rows into inputs"
DIGESTS_OF_INPUTS = ("data", READING, OWN_BOS, LONG_ANSWERS)
"""Those that change with the limit. Any other that does could decide the first inputs' results too."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a recursion's plan and a training's have in common."""

    settings: Job
    """With every default that depends on the data or the model filled in."""
    title: str
    """The explainer, or the architecture that is trained."""
    source: Source
    n_inputs: int
    """How many of the source's rows are used, from the first."""
    digests: dict[str, str]
    """Hashes of what the settings only point to, by what messages call it. `data` and `model` are always there."""
    program: Program

    @property
    def name(self) -> str:
        """What tables and progress bars call it."""
        return self.settings.name or self.title


@dataclass(frozen=True, kw_only=True)
class TrainingPlan(Plan):
    """Its program takes all rows as one shard, and gives a model folder's files by name."""

    card: Record
    """What the model's card should say of the training, beside what the program measures."""


@dataclass(frozen=True, kw_only=True)
class RunPlan(Plan):
    """Its program turns a shard into a list of rows, among which is one `TraceRow` for each input."""

    shard_size: int
    """It follows from the job alone, so that every run puts the same inputs in a batch."""
    tables: Sequence[Table]
    """Those that its rows go to. `controls` follows from `traces`, and is not listed."""
    own_rows: Sequence[Row] = ()
    """Rows that belong to the whole experiment, and to no input."""
    dtype: str | None = None
    classes: Sequence[str] | None = None
    probe: Sequence[float] = ()
    """Some outputs of the model. A hash can't see all that a model reads, and these show that it changed."""
    seconds: float | None = None
    """About how long one core of this machine would take, where the pre-flight can tell."""
    background: Source | None = None
    """The data to hold the inputs against, if the user gave any. Only what `Planner.draw` took of it is in the id."""
    image_shape: tuple[int, int, int] | None = None
    """What a model of images takes."""
    notes: Sequence[str] = ()
    """What the summary should say of its data, in sentences."""


@dataclass(frozen=True, kw_only=True)
class LaterStage(RunPlan):
    """More work on the inputs of an experiment. Its rows are filed under that experiment, and none is a trace.

    It has an id and commits of its own, so it can be added to a finished run, and resumes like any other work.
    """

    follows: str
    """The id of the experiment."""
    query: str | None = None
    """SQL that gives a row for each input of `$experiment`, in order, for a stage that works on stored results.

    Such a stage waits for all other work, and starts again if that work changes. Its shards are random samples of
    the inputs, which are never split, and an input's `columns` are its row of this query.
    """

    @classmethod
    def after(
        cls,
        plan: RunPlan,
        experiment_id: str,
        *,
        settings: Job,
        program: Program,
        shard_size: int,
        tables: Sequence[Table],
        own_rows: Sequence[Row] = (),
        query: str | None = None,
    ) -> Self:
        """A stage on the inputs and the model of the experiment that has this plan and id."""
        return cls(
            follows=experiment_id,
            title=plan.title,
            source=plan.source,
            n_inputs=plan.n_inputs,
            digests=plan.digests,
            probe=plan.probe,
            background=plan.background,
            image_shape=plan.image_shape,
            settings=settings,
            program=program,
            shard_size=shard_size,
            tables=tables,
            own_rows=own_rows,
            query=query,
        )


@dataclass(frozen=True, kw_only=True)
class Measurement(LaterStage):
    """A later stage that measures some of the inputs, each by itself, on what the run has stored of it.

    So its shards can be split, `trace` can run it, and `verify` can replay it. Its `query` gives a row for each of
    `$inputs`, in order. An input's `id` is its place among those, and `columns["input_id"]` is its own.
    """

    input_ids: Sequence[int] = ()
    """In rising order."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Those of its query, beside `$experiment` and `$inputs`."""

    def on(self, input_ids: Sequence[int]) -> Self:
        """The measurement of these inputs."""
        return replace(self, input_ids=input_ids, n_inputs=len(input_ids))
