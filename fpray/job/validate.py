"""From one point of a job, as plain values, to its family's typed settings."""

import json
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fpray.core.errors import JobError, nearest
from fpray.families import DEFAULT_KIND, FAMILIES, all_families, family
from fpray.families.settings import Job
from fpray.job.complaints import explain
from fpray.job.idle import IDLE_IN_TRAINING, refuse_changed, refuse_idle_keys
from fpray.job.nulls import refuse_unknown_nulls, without_nulls

_adapters: dict[type[Job], TypeAdapter[Job]] = {}
"""They are slow to make, and a sweep can have thousands of points."""


def validate(written: dict[str, Any], training: bool) -> Job:
    """The settings of a job for `fpray train`, or else of one for `fpray run`. A wrong key is refused."""
    point = without_nulls(written)
    if "training" in point and not training:
        raise JobError("training: this is a job for `fpray train`.")
    if "explainer" in point and training:
        raise JobError("explainer: this is a job for `fpray run`.")
    kind = _kind(point, training)
    job_type = _training_type(kind) if training else _run_type(kind, point)
    staged_types = [] if training else family(kind).staged_jobs.values()
    refuse_unknown_nulls(written, [job_type, *staged_types])

    job = _typed(job_type, job_type.spelt_out(point) | {"kind": kind})
    refuse_idle_keys(job)
    if training:
        refuse_changed(job, IDLE_IN_TRAINING)
    return job


def validate_stored(settings: dict[str, Any]) -> Job:
    """The settings that a run has recorded. They say all that ran, so nothing is added, and no key is idle."""
    settings = without_nulls(settings)
    kind = _kind(settings, training=False)
    return _typed(_run_type(kind, settings), settings)


def _typed(job_type: type[Job], in_full: dict[str, Any]) -> Job:
    if job_type not in _adapters:
        _adapters[job_type] = TypeAdapter(job_type)
    try:
        # Strict, or `limit: true` would mean one input.
        return _adapters[job_type].validate_json(json.dumps(in_full), strict=True)
    except ValidationError as error:
        raise JobError(explain(job_type, error.errors())) from None


def _kind(point: dict[str, Any], training: bool) -> str:
    if "kind" not in point and not training:
        raise JobError(f"kind: this key is required. Choose from: {', '.join(FAMILIES)}.")
    kind = point.get("kind", DEFAULT_KIND)
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise JobError(f"kind: there is no kind `{kind}`. {nearest(str(kind), FAMILIES)}")
    return kind


def _training_type(kind: str) -> type[Job]:
    job_type = family(kind).training_job
    if job_type is None:
        raise JobError(f"kind: there is nothing to train for `{kind}`.")
    return job_type


def _run_type(kind: str, point: dict[str, Any]) -> type[Job]:
    for block, job_type in family(kind).staged_jobs.items():
        if block in point:
            return job_type
    for other_kind, other_family in all_families().items():
        for block in other_family.staged_jobs:
            if block in point:
                raise JobError(f"kind: only a `{other_kind}` job takes `{block}`, and this is a `{kind}` job.")
    return family(kind).job
