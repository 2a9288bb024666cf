"""From a features job to its plan: open the data, build the model, and try the explainer on both."""

from dataclasses import replace
from functools import partial
from typing import Any

from fpray.core import usercode
from fpray.core.errors import JobError
from fpray.core.functions import locate_function
from fpray.core.seeds import sample_ids
from fpray.core.work import Failure
from fpray.core.workspace import Workspace
from fpray.families.base import CONTROL_SAMPLE, KEPT_SAMPLE, Plan
from fpray.families.features.explainers.registry import with_defaults
from fpray.families.features.explainers.settings import Captum, Custom, Shap
from fpray.families.features.preflight import preflight
from fpray.families.features.settings import FeaturesJob
from fpray.families.features.tracer import COLUMNS, Experiment
from fpray.inputs.labels import match_labels
from fpray.inputs.source import survey
from fpray.models.classifiers.opening import Opened, open_files, open_objects
from fpray.recursion import properties

ACTIVATIONS_PER_SHARD = 500_000_000
"""In one step: a shard then takes a CPU core about a second."""


def plan_files(job: FeaturesJob, workspace: Workspace) -> Plan:
    return _plan(job, open_files(job.model, job.data, workspace), workspace)


def plan_objects(job: FeaturesJob, model: Any, inputs: Any, labels: Any) -> Plan:
    return _plan(job, open_objects(job.model, model, inputs, labels), Workspace())


def _plan(job: FeaturesJob, opened: Opened, workspace: Workspace) -> Plan:
    model, source = opened.model, opened.source
    explainer: Any = with_defaults(
        job.explainer, model, lambda: [r.input for r in source.read(sample_ids(len(source), 32, 0, "probe"))]
    )
    job, ids = replace(job, model=opened.settings, explainer=explainer), range(len(source))[: job.data.limit]
    found = workspace.once((source, ids), lambda: survey(source.scan(ids)))
    labelled = match_labels(source, found.labels, model.n_classes, model.classes, model.aliases)
    properties.check_labels(job.properties, found.unlabelled, model.n_classes)
    wanted, digests = properties.fetch(job.properties, workspace.folder)
    digests |= {"data": f"{found.digest}{source.classes or ''}", "model": model.digest}
    digests |= source.digests

    def draw(count: int, purpose: str) -> list[Any]:
        # From the whole source, so that an input's trace is the same under any `limit`.
        rows = list(source.scan(sample_ids(len(source), count, job.seed, purpose)))
        key = f"data for the {purpose}"
        digests[key] = digests.get(key, "") + survey(rows).digest
        return [row.input for row in rows]

    backgrounds, functions = {}, {}
    for number, part in enumerate(explainer.parts, 1):
        if isinstance(part, Shap) and part.needs_background(explainer.features):
            decoded = map(model.medium.decode, draw(part.background, "background"))
            backgrounds[part.background] = [given for given in decoded if not isinstance(given, Failure)]
            if not backgrounds[part.background]:
                raise JobError("data.source: none of the inputs drawn for the explainer's background can be read.")
        if isinstance(part, Custom):
            location = locate_function(part.source, workspace.folder, "explainer.name")
            functions[part.source], digests[f"code of explainer {number}"] = usercode.fetch(*location, "explainer.name")

    cutting = model.medium.fitted(explainer.cutting, draw)
    start = partial(
        Experiment,
        job=job,
        cutting=cutting,
        properties=wanted,
        backgrounds=backgrounds,
        functions=functions,
        sampled=frozenset(sample_ids(len(ids), KEPT_SAMPLE, job.seed, "kept")),
        controlled=frozenset(sample_ids(len(ids), CONTROL_SAMPLE, job.seed, "controls")),
    )
    trial = start(model)
    seconds, width = preflight(trial, labelled, len(ids))
    own = {
        "images": {"samples": {"image": bytes, "baseline": bytes}},
        "tables": {"traces": {"features": list[str]}, "steps": {"text": str}},
        "text": {"traces": {"text": str, "features": list[str]}, "steps": {"text": str}},
    }[model.medium.title]
    added = own | {"steps": own.get("steps", {}) | properties.columns_of(wanted)}
    title = explainer.method if isinstance(explainer, Captum) else getattr(explainer, "source", explainer.name)
    return Plan(
        settings=job,
        source=labelled,
        n_inputs=len(ids),
        shard_size=max(1, min(256, ACTIVATIONS_PER_SHARD // (model.activations * trial.explainer.passes(width)))),
        digests=digests,
        load=model.to,
        start=start,
        probe=model.probe,
        columns={name: COLUMNS.get(name, {}) | added.get(name, {}) for name in COLUMNS | added},
        facts={"explainer": title, "dtype": model.dtype_name, "classes": model.classes},
        seconds=seconds,
    )
