"""From a features job to its plan: open the data, build the model, and try the explainer on both."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fpray.data.images import Floats, decode, readable
from fpray.data.labels import match_labels
from fpray.data.locate import open_images
from fpray.data.memory import InMemory, as_images
from fpray.data.source import Source, survey
from fpray.errors import JobError
from fpray.families.base import KEPT_SAMPLE, Plan, Workspace
from fpray.families.features.experiment import COLUMNS, Experiment
from fpray.families.features.explainers.base import Query
from fpray.families.features.settings import FeaturesJob
from fpray.models.classifier import Classifier, adopt, copied, load_classifier
from fpray.seeds import sample_ids
from fpray.work import Failure

SMALL = 64
"""Up to this many pixels a side, lime's own segmentation finds just a handful of features."""
MEAN_SAMPLE, PROBE_SAMPLE = 1000, 32
ACTIVATIONS_PER_SHARD = 500_000_000
"""In one step: a shard then takes a CPU core about a second."""


def plan_files(job: FeaturesJob, workspace: Workspace) -> Plan:
    source = workspace.once(repr(job.data), lambda: open_images(job.data, workspace.folder))
    model = workspace.once(job.model, lambda: load_classifier(job.model, workspace.folder))
    return _plan(job, source, model, workspace)


def plan_tensors(job: FeaturesJob, net: Any, images: Any, labels: Any) -> Plan:
    images = as_images(images)
    model = adopt(copied(net), replace(job.model, input_shape=job.model.input_shape or images.shape[1:]))
    return _plan(job, InMemory(images, labels), model, Workspace())


def _plan(job: FeaturesJob, source: Source, model: Classifier, workspace: Workspace) -> Plan:
    job = _resolved(job, model)
    ids = range(len(source))[: job.data.limit]
    found = workspace.once((source, ids), lambda: survey(source.scan(ids)))
    digests = {"data": f"{found.digest}{source.classes or ''}", "model": model.digest}

    def draw(count: int, purpose: str) -> list[Any]:
        # From the whole source, so that an input's trace is the same under any `limit`.
        rows = list(source.scan(sample_ids(len(source), count, job.seed, purpose)))
        digests[f"data for the {purpose}"] = survey(rows).digest
        return [row.input for row in rows]

    probe = _probe(source, len(ids), model)
    shape, fit = model.inputs.shape, model.inputs.fit
    background = mean = None
    if count := getattr(job.explainer, "background", 0):
        background = np.stack(_some(readable(draw(count, "background"), shape, fit)))
    if job.explainer.baseline == "mean":
        images = (image for stored in draw(MEAN_SAMPLE, "mean") for image in readable([stored], shape, fit))
        mean = np.mean(_some([image.mean((1, 2), dtype=np.float64) for image in images]), axis=0)
    sampled = frozenset(sample_ids(len(ids), KEPT_SAMPLE, job.seed, "kept"))
    start = partial(Experiment, job=job, background=background, mean=mean, sampled=sampled)

    trial = start(model)
    batch = trial.cut(probe)
    trial.explainer.check(Query(batch, batch.live(), model.logits(batch.x).argmax(1), range(len(probe))))
    return Plan(
        settings=job,
        source=match_labels(source, found.labels, model.n_classes, model.classes),
        n_inputs=len(ids),
        shard_size=max(1, min(256, ACTIVATIONS_PER_SHARD // (model.activations * trial.explainer.passes))),
        digests=digests,
        load=model.to,
        start=start,
        probe=model.probe,
        columns=COLUMNS,
        facts={"explainer": job.explainer.name, "dtype": job.model.dtype, "classes": model.classes},
    )


def _some(images: list[Floats]) -> list[Floats]:
    if not images:
        raise JobError("data.source: none of the images drawn for the explainer's background can be read.")
    return images


def _probe(source: Source, n_inputs: int, model: Classifier) -> list[Floats]:
    """Two real images to try things on."""
    rows = source.read(sample_ids(n_inputs, PROBE_SAMPLE, 0, "probe"))
    found = [decode(row.input, model.inputs.shape, model.inputs.fit) for row in rows]
    images = [image for image in found if not isinstance(image, Failure)]
    if not images and isinstance(first := found[0], Failure):
        raise JobError(f"data.source: none of {len(rows)} images tried can be read. Input {rows[0].id}: {first.cause}.")
    return images[:2]


def _resolved(job: FeaturesJob, model: Classifier) -> FeaturesJob:
    """The job with the defaults that depend on the model, or on other settings, written out."""
    inputs, given = model.inputs, job.explainer
    small = max(inputs.shape[1:]) <= SMALL
    implied = "patches" if given.patch_size else "superpixels" if given.segments else None
    features = (
        given.features or implied or ("pixels" if given.name != "lime" else "patches" if small else "superpixels")
    )
    defaults: dict[str, Any] = {
        "features": features,
        "patch_size": (4 if small else 16) if features == "patches" else None,
        "segments": 50 if features == "superpixels" and small else None,
        "share": 0.9 if given.keep == "mass" else None,
        "blur_sigma": min(inputs.shape[1:]) / 8 if given.baseline == "blur" else None,
        "gamma": 0.25 if getattr(given, "rule", None) == "gamma" else None,
    }
    unset = {key: value for key, value in defaults.items() if value and getattr(given, key) is None}
    return replace(job, model=inputs.written_into(job.model, model.classes), explainer=replace(given, **unset))
