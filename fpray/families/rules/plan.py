"""From a rules job to its plan."""

from dataclasses import replace
from functools import partial
from typing import Any

from fpray.core import usercode
from fpray.core.errors import JobError, describe
from fpray.core.functions import locate_function
from fpray.core.rows import Table
from fpray.core.seeds import sample_ids
from fpray.core.work import Failure, Program
from fpray.core.workspace import Workspace
from fpray.families.planning import Planner
from fpray.families.plans import RunPlan
from fpray.families.rules.rows import RuleStep, RuleTrace
from fpray.families.rules.rule import Population
from fpray.families.rules.settings import RulesJob
from fpray.families.rules.tracer import RuleTracer
from fpray.inputs.table.source import TableSource, held_table, open_table
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.tabular import adopt_table
from fpray.models.copying import copied
from fpray.recursion.properties import steps_table

LARGEST_POPULATION = 10_000
SHARD_SIZE = 16


def plan_files(job: RulesJob, workspace: Workspace) -> RunPlan:
    """The plan for the table and the model that the job names."""

    def open_both() -> tuple[Classifier, TableSource]:
        path, function_name = locate_function(job.model.source, workspace.folder, "model.source")
        built = usercode.build(path, function_name, "model.source")
        return adopt_table(built.value, partial(open_table, job.data, workspace.folder), job.model, built.digest)

    model, table = workspace.once((job.model, repr(job.data)), open_both)
    return _plan(job, model, table, workspace)


def plan_objects(job: RulesJob, estimator: Any, rows: Any, labels: Any) -> RunPlan:
    """The plan for a model and rows that the caller holds."""
    model, table = adopt_table(copied(estimator), partial(held_table, rows, labels), job.model)
    return _plan(job, model, table, Workspace())


def _plan(job: RulesJob, model: Classifier, table: TableSource, workspace: Workspace) -> RunPlan:
    job = replace(job, model=replace(job.model, columns=table.layout.names, classes=model.classes))
    planner = Planner(table, job.data.limit, job.seed, workspace)
    planner.match_labels(model.n_classes, model.classes, model.aliases)
    properties = planner.fetch_properties(job.properties, model.n_classes)
    function = None
    if job.explainer.source:
        function = planner.fetch_function(job.explainer.source, "explainer.source", digest_name="explainer's code")
    start = partial(
        RuleTracer,
        job=job,
        population=_population(model, table, job.seed),
        properties=properties,
        function=function,
        controlled_ids=planner.controlled_ids(),
    )
    _preflight(start(model), table)
    return planner.finish(
        job,
        Program(model_key=model.digest, load=model.to, start=start),
        title=job.explainer.source or "anchors",
        shard_size=SHARD_SIZE,
        tables=[Table(RuleTrace), steps_table(RuleStep, properties, requested=["confidence"])],
        dtype=model.dtype_name,
        classes=model.classes,
        probe=model.probe,
    )


def _population(model: Classifier, table: TableSource, seed: int) -> Population:
    rows = table.rows(sample_ids(len(table), LARGEST_POPULATION, seed, "population"))
    are_usable = [not isinstance(model.medium.decode(row), Failure) for row in rows]
    return Population(rows[are_usable])


def _preflight(tracer: RuleTracer, table: TableSource) -> None:
    settings = tracer.job.explainer
    if not settings.source and not tracer.anchors.is_precise(1.0):
        raise JobError(
            f"explainer.samples: {settings.samples} can't show a precision of {settings.precision}. Raise it."
        )
    one_step = replace(tracer, job=replace(tracer.job, max_steps=1))
    try:
        one_step(table.read([0]))
    except JobError:
        raise
    except Exception as error:
        raise JobError(f"On the first row, the model or a function of yours raised {describe(error)}") from error
