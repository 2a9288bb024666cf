"""From a rules job to its plan."""

from dataclasses import replace
from functools import partial
from typing import Any

from fpray.core import usercode
from fpray.core.errors import JobError, describe
from fpray.core.functions import locate_function
from fpray.core.seeds import sample_ids
from fpray.core.work import Failure
from fpray.core.workspace import Workspace
from fpray.families.base import CONTROL_SAMPLE, Plan
from fpray.families.rules.rule import Population
from fpray.families.rules.settings import RulesJob
from fpray.families.rules.tracer import COLUMNS, Experiment
from fpray.inputs.labels import match_labels
from fpray.inputs.source import survey
from fpray.inputs.table.source import TableSource, held_table, open_table
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.tabular import adopt_table
from fpray.models.copying import copied
from fpray.recursion import properties

POPULATION, SHARD = 10_000, 16


def plan_files(job: RulesJob, workspace: Workspace) -> Plan:
    def load() -> tuple[Classifier, TableSource]:
        given, code = usercode.build(
            *locate_function(job.model.source, workspace.folder, "model.source"), "model.source"
        )
        return adopt_table(given, partial(open_table, job.data, workspace.folder), job.model, code)

    return _plan(job, *workspace.once((job.model, repr(job.data)), load), workspace)


def plan_objects(job: RulesJob, model: Any, rows: Any, labels: Any) -> Plan:
    return _plan(job, *adopt_table(copied(model), partial(held_table, rows, labels), job.model), Workspace())


def _plan(job: RulesJob, model: Classifier, table: TableSource, workspace: Workspace) -> Plan:
    job = replace(job, model=replace(job.model, columns=table.layout.names, classes=model.classes))
    found = survey(table.scan(ids := range(len(table))[: job.data.limit]))
    properties.check_labels(job.properties, found.unlabelled, model.n_classes)
    wanted, digests = properties.fetch(job.properties, workspace.folder)
    digests |= {"data": f"{found.digest}{table.classes or ''}", "model": model.digest} | table.digests
    function = None
    if job.explainer.source:
        location = locate_function(job.explainer.source, workspace.folder, "explainer.source")
        function, digests["explainer's code"] = usercode.fetch(*location, "explainer.source")

    rows = table.values[sample_ids(len(table), POPULATION, job.seed, "population")]
    population = Population(rows[[not isinstance(model.medium.decode(row), Failure) for row in rows]])
    controlled = frozenset(sample_ids(len(ids), CONTROL_SAMPLE, job.seed, "controls"))
    start = partial(
        Experiment, job=job, population=population, properties=wanted, function=function, controlled=controlled
    )
    _try(start(model), table)
    return Plan(
        settings=job,
        source=match_labels(table, found.labels, model.n_classes, model.classes, model.aliases),
        n_inputs=len(ids),
        shard_size=SHARD,
        digests=digests,
        load=model.to,
        start=start,
        probe=model.probe,
        columns=COLUMNS | {"steps": COLUMNS["steps"] | properties.columns_of(wanted)},
        facts={"explainer": job.explainer.source or "anchors", "dtype": model.dtype_name, "classes": model.classes},
    )


def _try(experiment: Experiment, table: TableSource) -> None:
    settings = experiment.job.explainer
    if not settings.source and not experiment.anchors.is_precise(1.0):
        raise JobError(
            f"explainer.samples: {settings.samples} can't show a precision of {settings.precision}. Raise it."
        )
    try:
        replace(experiment, job=replace(experiment.job, max_steps=1))(table.read([0]))
    except JobError:
        raise
    except Exception as error:
        raise JobError(f"On the first row, the model or a function of yours raised {describe(error)}") from error
