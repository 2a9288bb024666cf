"""What the families that train on labelled images do on the way from a job to its plan."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fpray.core.work import InputRow, Program
from fpray.core.workspace import Workspace
from fpray.families.plans import TrainingPlan
from fpray.families.settings import Job
from fpray.inputs.image.train_then_test import TrainThenTest
from fpray.inputs.settings import Data
from fpray.models.training.settings import NewImageModel, Training

Train = Callable[[str, list[InputRow]], dict[str, Any]]
"""From a device and all rows to a model folder's files."""


def open_examples(data: Data, model: NewImageModel, training: Training, workspace: Workspace) -> TrainThenTest:
    """The images to learn from, followed by those to test on."""
    arguments = (data, training.test, training.test_limit, model.classes, workspace.folder)
    return workspace.once(repr(arguments), lambda: TrainThenTest(*arguments))


def image_training_plan(job: Job, examples: TrainThenTest, architecture: str, train: Train) -> TrainingPlan:
    """The plan that calls `train` once, on a worker."""
    # There is no model to load yet, so the device itself stands in for one.
    program = Program(model_key=architecture, load=str, start=lambda device: partial(train, device))
    return TrainingPlan(
        settings=job,
        title=architecture,
        source=examples,
        n_inputs=len(examples),
        digests={"data": examples.digest, "model": architecture},
        program=program,
        card=examples.facts,
    )
