"""From a features job to its plan: open the data, build the model, and try the explainer on both."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fpray.core.errors import JobError
from fpray.core.rows import Table
from fpray.core.work import Program
from fpray.core.workspace import Workspace
from fpray.families.features.explainers.registry import with_defaults
from fpray.families.features.explainers.settings import Custom, Explaining
from fpray.families.features.preflight import preflight, probe_rows
from fpray.families.features.references import draw_references
from fpray.families.features.rows import CheckRow, ContrastRow, FeatureSample, FeatureStep, FeatureTrace
from fpray.families.features.settings import FeaturesJob
from fpray.families.features.tracer import FeatureTracer
from fpray.families.planning import Planner
from fpray.families.plans import RunPlan
from fpray.inputs.medium import Medium
from fpray.models.classifiers.opening import Opened, open_files, open_objects
from fpray.recursion.properties import Property, steps_table

ACTIVATIONS_PER_SHARD = 500_000_000
"""In one step: a shard then takes a CPU core about a second."""
LARGEST_SHARD = 256


def plan_files(job: FeaturesJob, workspace: Workspace) -> RunPlan:
    """The plan for the data and the model that the job names."""
    return _plan(job, open_files(job.model, job.data, workspace, _truth_column(job)), workspace)


def plan_objects(job: FeaturesJob, model: Any, inputs: Any, labels: Any, background: Any = None) -> RunPlan:
    """The plan for a model and inputs that the caller holds."""
    if job.data.background and background is None:
        raise JobError("data.background: `trace` reads no files. Give the data itself, as `background=`.")
    return _plan(job, open_objects(job.model, model, inputs, labels, background, _truth_column(job)), Workspace())


def _truth_column(job: FeaturesJob) -> str | None:
    return job.verdict.truth.table_column if job.verdict.truth else None


def _plan(job: FeaturesJob, opened: Opened, workspace: Workspace) -> RunPlan:
    model = opened.model

    def some_inputs() -> list[Any]:
        return [row.input for row in probe_rows(opened.source, len(opened.source))]

    explainer = with_defaults(job.explainer, model, some_inputs)
    job = replace(job, model=opened.settings, explainer=explainer)

    planner = Planner(opened.source, job.data, job.seed, workspace, opened.background, job.model.input_shape)
    planner.match_labels_to(model)
    properties = planner.fetch_properties(job.properties, model.n_classes)
    references = draw_references(explainer, model, planner)
    start = partial(
        FeatureTracer,
        job=job,
        properties=properties,
        contrast=references.contrast,
        backgrounds=references.backgrounds,
        functions=_fetch_functions(explainer, planner),
        cutting=references.cutting,
        kept_ids=planner.kept_ids(),
        controlled_ids=planner.controlled_ids(),
    )

    cost = preflight(start(model), planner.inputs, len(planner.ids))
    affordable_inputs = ACTIVATIONS_PER_SHARD // (model.activations * cost.passes_per_explanation)
    tables = _tables(model.medium, properties)
    if references.contrast:
        tables.append(Table(ContrastRow))
    return planner.finish(
        job,
        Program(model_key=model.digest, load=model.to, start=start),
        title=explainer.title,
        shard_size=max(1, min(LARGEST_SHARD, affordable_inputs)),
        tables=tables,
        own_rows=references.contrast.rows if references.contrast else (),
        dtype=model.dtype_name,
        classes=model.classes,
        probe=model.probe,
        seconds=cost.seconds,
    )


def _fetch_functions(explainer: Explaining, planner: Planner) -> dict[str, Callable[..., Any]]:
    functions = {}
    for number, part in enumerate(explainer.parts, 1):
        if isinstance(part, Custom):
            digest_name = f"code of explainer {number}"
            functions[part.source] = planner.fetch_function(part.source, "explainer.name", digest_name)
    return functions


def _tables(medium: Medium[Any], properties: Sequence[Property[FeatureStep]]) -> list[Table]:
    traces = Table(FeatureTrace, requested=medium.described_by)
    if medium.pictured:
        return [traces, steps_table(FeatureStep, properties), Table(CheckRow), Table(FeatureSample)]
    return [traces, steps_table(FeatureStep, properties, requested=["text"]), Table(CheckRow)]
