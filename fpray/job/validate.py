"""pydantic checks the settings; this words its first complaint as the key and the fix."""

import json
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fpray.core.errors import JobError, nearest
from fpray.families import FAMILIES, family
from fpray.families.base import Job
from fpray.families.features.audit.settings import AuditJob
from fpray.job.complaints import explain

adapter: Any = cache(TypeAdapter)


def validate(point: dict[str, Any], training: bool) -> Job:
    point = _without_nulls(point)
    kind = point.get("kind", "features" if training else None)
    if kind is None and "training" not in point:
        raise JobError(f"kind: this key is required. Choose from: {', '.join(FAMILIES)}.")
    if "training" in point and not training:
        raise JobError("training: this is a job for `fpray train`.")
    if "explainer" in point and training:
        raise JobError("explainer: this is a job for `fpray run`.")
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise JobError(f"kind: there is no kind `{kind}`. {nearest(str(kind), FAMILIES)}")
    settings = family(kind).training if training else family(kind).job
    if settings is None:
        raise JobError(f"kind: there is nothing to train for `{kind}`.")
    if "audit" in point and not training:
        if not issubclass(AuditJob, settings):
            raise JobError(f"kind: only a `features` job can be audited, and this is a `{kind}` job.")
        settings = AuditJob
    try:
        # Strict, or `limit: true` would mean one input.
        return adapter(settings).validate_json(json.dumps(settings.spelt_out(point) | {"kind": kind}), strict=True)
    except ValidationError as error:
        raise JobError(explain(settings, error.errors())) from None


def _without_nulls(tree: Any) -> Any:
    """`null` takes a key out, which is how a case or `--set` gets a default back."""
    if isinstance(tree, list):
        return list(map(_without_nulls, tree))
    return {k: _without_nulls(v) for k, v in tree.items() if v is not None} if isinstance(tree, dict) else tree
