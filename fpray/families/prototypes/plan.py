"""From a prototypes job to its plan. The graph is made here, once, so that all shards see the same one."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fpray.core.errors import JobError
from fpray.core.rows import Table
from fpray.core.work import Program
from fpray.core.workspace import Workspace
from fpray.families.label_check import Predictor
from fpray.families.planning import READING, Planner
from fpray.families.plans import RunPlan
from fpray.families.prototypes.graph import PrototypeGraph, prototype_rows
from fpray.families.prototypes.model import Encoded, PrototypeModel, adopt_model, load_model
from fpray.families.prototypes.rows import PrototypeRow, PrototypeStep, PrototypeTrace
from fpray.families.prototypes.settings import PrototypesJob
from fpray.families.prototypes.tracer import PrototypeTracer
from fpray.inputs.classes import ModelClasses
from fpray.inputs.image.source import open_images
from fpray.inputs.memory import InMemory, as_images
from fpray.inputs.numbering import NO_LABEL
from fpray.inputs.readings import classes_in_data
from fpray.inputs.settings import Data
from fpray.inputs.source import Source
from fpray.models.classifiers.images import written_out
from fpray.models.copying import copied
from fpray.recursion.properties import steps_table
from fpray.recursion.rows import SampleRow

PIXELS_PER_SHARD = 400_000
SMALLEST_SHARD = 8
LARGEST_SHARD = 512
PROBE_LENGTH = 16


def plan_files(job: PrototypesJob, workspace: Workspace) -> RunPlan:
    """The plan for the model that the job names, and for its data if traces start at inputs."""
    model = workspace.once(job.model, lambda: load_model(job.model, workspace.folder))
    data = job.data
    if data is None or job.explainer.start == "prototypes":
        return _plan(job, model, None, workspace)
    images = workspace.once(repr(data), lambda: open_images(data, workspace.folder))
    return _plan(job, model, images, workspace)


def plan_objects(job: PrototypesJob, net: Any, images: Any, labels: Any) -> RunPlan:
    """The plan for a model that the caller holds. From the prototypes, `images` only have to give the shape."""
    from_prototypes = job.explainer.start == "prototypes"
    if from_prototypes and images is None and job.model.input_shape:
        return _plan(job, adopt_model(copied(net), job.model), None, Workspace())
    images = as_images(images)
    settings = replace(job.model, input_shape=job.model.input_shape or images.shape[1:])
    source = None if from_prototypes else InMemory(images, labels)
    return _plan(job, adopt_model(copied(net), settings), source, Workspace())


def _plan(job: PrototypesJob, model: PrototypeModel, images: Source | None, workspace: Workspace) -> RunPlan:
    job = replace(job, model=written_out(job.model, model.medium, model.classes))
    self_reference = job.explainer.self_reference
    if len(model.net.prototypes) < 2 and not self_reference:
        raise JobError(
            "explainer.self_reference: without it a prototype needs another to go to, and the model has only one."
        )

    decoded, encoded = _round_trip(model)
    graph = PrototypeGraph.of(encoded.predictions, encoded.distances, self_reference)
    rows = prototype_rows(graph, encoded.distances, self_reference)
    for row, image in zip(rows, decoded, strict=True):
        row.image = model.medium.png(image)

    planner = _planner(job, model, images, workspace)
    properties = planner.fetch_properties(job.properties, model.n_classes or 0)
    tracer = PrototypeTracer(job, graph, encoded, properties, planner.kept_ids())
    affordable_inputs = PIXELS_PER_SHARD // decoded[0].numel()
    return planner.finish(
        job,
        Program(model_key=model.digest, load=model.to, start=lambda loaded: partial(tracer, loaded)),
        title="prototypes",
        shard_size=max(SMALLEST_SHARD, min(LARGEST_SHARD, affordable_inputs)),
        tables=[Table(PrototypeTrace), steps_table(PrototypeStep, properties), Table(SampleRow), Table(PrototypeRow)],
        own_rows=rows,
        dtype=job.model.dtype,
        classes=model.classes,
        probe=encoded.distances[0, :PROBE_LENGTH].tolist(),
    )


def _round_trip(model: PrototypeModel) -> tuple[Tensor, Encoded]:
    """Every prototype's decoded image, and what the model makes of those."""
    with torch.no_grad():
        decoded = model.net.decode(model.net.prototypes.clone())
    encoded = model.encode(decoded)
    if not all(encoded.finite):
        raise JobError(
            f"model.source: the distances or logits of decoded prototype {encoded.finite.index(False)} are not finite. "
            "Look for NaN in the weights."
        )
    return decoded, encoded


def _planner(job: PrototypesJob, model: PrototypeModel, images: Source | None, workspace: Workspace) -> Planner:
    """Without images, the prototypes' numbers are the inputs."""
    if images is None or job.data is None:
        numbers = InMemory(range(len(model.net.prototypes)), None)
        planner = Planner(numbers, Data(source="the prototypes"), job.seed, workspace)
        planner.digests["data"] = "the prototypes"
        return planner

    planner = Planner(images, job.data, job.seed, workspace, image_shape=model.medium.shape)
    if model.n_classes:
        predictor = Predictor(model.medium, lambda x: model.encode(x).logits, model.dtype, model.digest)
        planner.match_labels(ModelClasses(model.n_classes, model.classes), predictor)
        return planner

    # A model that doesn't classify only passes the labels on.
    if model.classes:
        planner.match_labels(ModelClasses(len(model.classes), model.classes), None)
    else:
        planner.match_labels(classes_in_data(images.numbering, job.data.labels), None)
    as_numbered = [None if label == NO_LABEL else label for label in planner.survey.labels]
    if planner.labels() != as_numbered:
        planner.digests[READING] = repr(planner.labels())
    return planner
