"""What every family does on the way from a job to its plan: survey the data, match labels, and fetch users' code."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from fpray.core import usercode
from fpray.core.errors import JobError
from fpray.core.functions import locate_function
from fpray.core.rows import Row, Table
from fpray.core.seeds import sample_ids
from fpray.core.work import InputRow, Program
from fpray.core.workspace import Workspace
from fpray.families.label_check import Predictor, check_labels
from fpray.families.plans import PARTS, READING, RunPlan
from fpray.families.settings import RecursionJob
from fpray.inputs.classes import ModelClasses
from fpray.inputs.image.decoding import Shape, is_transparent
from fpray.inputs.labels import Relabelled
from fpray.inputs.selection import SOURCE_ROW, Sampled, chosen_rows, note_on_limit
from fpray.inputs.settings import Data
from fpray.inputs.source import Source, Survey, survey
from fpray.models.classifiers.classifier import Classifier
from fpray.recursion.properties import CustomProperty, FetchedProperty, LabelInTopK, Property

CONTROLLED_INPUTS = 200
"""How many of an experiment's inputs its controls run on."""
KEPT_INPUTS = 100
"""How many of an experiment's inputs its run keeps, for pictures."""


def controlled_ids(n_inputs: int, seed: int) -> frozenset[int]:
    """The inputs that controls run on."""
    return frozenset(sample_ids(n_inputs, CONTROLLED_INPUTS, seed, "controls"))


def kept_ids(n_inputs: int, seed: int) -> frozenset[int]:
    """The inputs that a run keeps, for pictures."""
    return frozenset(sample_ids(n_inputs, KEPT_INPUTS, seed, "kept"))


class Planner:
    """Makes one experiment's plan. Whatever is fetched through it becomes part of the experiment's id."""

    def __init__(
        self,
        source: Source,
        data: Data,
        seed: int,
        workspace: Workspace,
        background: Source | None = None,
        image_shape: Shape | None = None,
    ) -> None:
        """`image_shape` is what a model of images takes."""
        self.source = source
        """All of it, with its labels as it numbers them."""
        self.data = data
        self.given_background = background
        self.background = source if background is None else background
        """What `draw` draws from."""
        self.seed = seed
        self.workspace = workspace
        self.image_shape = image_shape
        self.ids = chosen_rows(source, data)
        """The positions of the inputs in `source`."""
        self.survey = workspace.once((source, self.ids, image_shape), lambda: self._survey(source.scan(self.ids)))
        self.digests = {"data": f"{self.survey.digest}{source.classes or ''}"} | source.digests
        if data.sample:
            self.digests["sample"] = SOURCE_ROW  # Even a sample of all rows has this one column more.
        self.relabelled: Relabelled | None = None
        self.parts: Source | None = None
        self.notes: list[str] = []

    def _survey(self, rows: Iterable[InputRow]) -> Survey:
        return survey(rows, partial(is_transparent, shape=self.image_shape))

    @property
    def inputs(self) -> Source:
        """The rows by their `input_id`, with the model's class numbers once `match_labels` has found them."""
        source = self.source if self.relabelled is None else self.relabelled
        return Sampled(source, self.ids) if self.data.sample else source

    @property
    def n_inputs(self) -> int:
        return len(self.ids) if self.parts is None else len(self.parts)

    def cut_into(self, parts: Source, cutting: str) -> None:
        """Let the inputs be these parts of the rows. `cutting` stands for all that decides how a row is cut."""
        self.parts = parts
        self.digests[PARTS] = cutting
        self.digests["data"] += cutting

    def match_labels(self, classes: ModelClasses, model: Predictor | None) -> None:
        """Number the labels of the whole source as the model numbers its classes, and try the model on some."""
        once = self.workspace.once
        reading = self.data.labels
        matching = (self.source, repr(classes), reading)
        relabelled = once(matching, lambda: Relabelled(self.source, classes, reading))
        self.relabelled = relabelled
        if digest := relabelled.digest(self.survey.labels):
            self.digests[READING] = digest

        notes = []
        if model is not None:
            notes.append(once((relabelled, model.digest), lambda: check_labels(relabelled, classes, model)))
        if self.data.limit:
            notes.append(once((relabelled, self.ids), lambda: note_on_limit(relabelled, self.survey.labels)))
        self.notes += [note for note in notes if note]

    def match_labels_to(self, model: Classifier) -> None:
        """Do as `match_labels`, for a classifier."""
        classes = ModelClasses(model.n_classes, model.classes, model.aliases)
        self.match_labels(classes, Predictor(model.medium, model.logits, model.dtype, model.digest))

    def labels(self) -> list[int | None]:
        """Each input's label, as `inputs` has it."""
        return self.survey.labels if self.relabelled is None else self.relabelled.classes_of(self.survey.labels)

    def fetch_properties(self, properties: Sequence[Property[Any]], n_classes: int = 0) -> list[Property[Any]]:
        """The properties, ready to be tested. One that this data or model would make pointless is refused."""
        ready = []
        for wanted in properties:
            if wanted.needs_label and None in (labels := self.labels()):
                raise JobError(f"properties: `{wanted.name}` needs labels, and input {labels.index(None)} has none.")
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
        self.digests[digest_name] = self.digests.get(digest_name, "") + self._survey(rows).digest
        return [row.input for row in rows]

    def controlled_ids(self) -> frozenset[int]:
        """The inputs that controls run on."""
        return controlled_ids(self.n_inputs, self.seed)

    def kept_ids(self) -> frozenset[int]:
        """The inputs that the run keeps, for pictures."""
        return kept_ids(self.n_inputs, self.seed)

    def _note_on_sample(self) -> list[str]:
        if len(self.ids) == len(self.source) or not self.data.sample:
            return []
        return [
            f"The inputs are a random sample of {len(self.ids):,} of {len(self.source):,} rows. "
            f"To join them to the source, use `{SOURCE_ROW}` in `traces`, and not `input_id`."
        ]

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
            source=self.inputs if self.parts is None else self.parts,
            n_inputs=self.n_inputs,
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
            image_shape=self.image_shape,
            notes=[*self.notes, *self._note_on_sample()],
        )
