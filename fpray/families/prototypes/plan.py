"""From a prototypes job to its plan. The graph is made here, once, so that all shards see the same one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from fpray.core.errors import JobError
from fpray.core.seeds import sample_ids
from fpray.core.workspace import Workspace
from fpray.families.base import KEPT_SAMPLE, Plan
from fpray.families.prototypes.graph import Graph, describe
from fpray.families.prototypes.model import PrototypeModel, adopt_model, load_model
from fpray.families.prototypes.settings import PrototypesJob
from fpray.families.prototypes.tracer import COLUMNS, FromInputs, Recorder, from_prototypes
from fpray.inputs.image.decoding import to_png
from fpray.inputs.image.source import open_images
from fpray.inputs.labels import match_labels
from fpray.inputs.memory import InMemory, as_images
from fpray.inputs.source import Source, survey
from fpray.models.classifiers.images import written_out
from fpray.models.copying import copied
from fpray.recursion import properties

PIXELS_PER_SHARD = 400_000


def plan_files(job: PrototypesJob, workspace: Workspace) -> Plan:
    model, data = workspace.once(job.model, lambda: load_model(job.model, workspace.folder)), job.data
    source = None
    if data and job.explainer.start == "inputs":
        source = workspace.once(repr(data), lambda: open_images(data, workspace.folder))
    return _plan(job, source, model, workspace)


def plan_tensors(job: PrototypesJob, net: Any, images: Any, labels: Any) -> Plan:
    if images is None and job.explainer.start == "prototypes" and job.model.input_shape:
        return _plan(job, None, adopt_model(copied(net), job.model), Workspace())
    images = as_images(images)
    model = adopt_model(copied(net), replace(job.model, input_shape=job.model.input_shape or images.shape[1:]))
    return _plan(job, InMemory(images, labels) if job.explainer.start == "inputs" else None, model, Workspace())


def _plan(job: PrototypesJob, source: Source | None, model: PrototypeModel, workspace: Workspace) -> Plan:
    job = replace(job, model=written_out(job.model, model.medium, model.classes))
    n, self_reference = len(model.net.prototypes), job.explainer.self_reference
    if n < 2 and not self_reference:
        raise JobError(
            "explainer.self_reference: without it a prototype needs another to go to, and the model has only one."
        )
    with torch.no_grad():
        decoded = model.net.decode(model.net.prototypes.clone())
    seen = model.see(decoded)
    if not all(seen.finite):
        raise JobError(
            f"model.source: the distances or logits of decoded prototype {seen.finite.index(False)} are not finite. "
            "Look for NaN in the weights."
        )
    graph = Graph.of(seen.predictions, seen.distances, self_reference)
    rows = describe(graph, seen.distances, self_reference)
    for row, image in zip(rows, model.medium.pixels(decoded), strict=True):
        row["image"] = to_png(image.numpy())

    wanted, digests = properties.fetch(job.properties, workspace.folder)
    recorder, unlabelled = Recorder(job, graph, seen, wanted), 0 if source is None else None
    start: Callable[[Any], Any]
    if source is None:
        source, n_inputs, data = InMemory(range(n), None), n, "the prototypes"
        start = lambda _: partial(from_prototypes, recorder)  # noqa: E731
    else:
        given, ids = source, range(len(source))[: job.data.limit if job.data else None]
        found = workspace.once((source, ids), lambda: survey(given.scan(ids)))
        n_inputs, data, unlabelled = len(ids), f"{found.digest}{source.classes or ''}", found.unlabelled
        if model.n_classes:
            source = match_labels(source, found.labels, model.n_classes, model.classes)
        sampled = frozenset(sample_ids(n_inputs, KEPT_SAMPLE, job.seed, "kept"))
        start = partial(FromInputs, recorder=recorder, sampled=sampled)
    properties.check_labels(wanted, unlabelled, model.n_classes or 0)
    return Plan(
        settings=job,
        source=source,
        n_inputs=n_inputs,
        shard_size=max(8, min(512, PIXELS_PER_SHARD // decoded[0].numel())),
        digests=digests | {"data": data, "model": model.digest},
        load=model.to,
        start=start,
        probe=seen.distances[0, :16].tolist(),
        columns=COLUMNS | {"steps": COLUMNS["steps"] | properties.columns_of(wanted)},
        tables={"prototypes": rows},
        facts={"explainer": "prototypes", "dtype": job.model.dtype, "classes": model.classes},
    )
