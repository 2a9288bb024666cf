"""The inputs that failed, in a recursion or in a later stage: taking them back, and refusing too many."""

from collections.abc import Sequence

from fpray.core.errors import RunError
from fpray.families.plans import LaterStage, Measurement, RunPlan
from fpray.families.settings import RecursionJob
from fpray.job.experiment import Experiment
from fpray.recursion.rows import TraceRow
from fpray.runner.tabulate import tabulator_for
from fpray.store.writer import Writer

HOPELESS_ERRORS = 100
"""An experiment that has given this many errors, and nothing else, is not run to its end."""


def forget_errors(experiment: Experiment[RunPlan], writer: Writer) -> None:
    """Take back its failed inputs, so that they run again."""
    plan = experiment.plan
    input_ids = plan.input_ids if isinstance(plan, Measurement) else range(plan.n_inputs)
    # A control that is an error doesn't make its input one.
    tables = tabulator_for(experiment).tables_with_errors if isinstance(plan, LaterStage) else [TraceRow.table]
    writer.forget_errors(experiment.id, tables, input_ids)


def allowed_shares(experiments: Sequence[Experiment[RunPlan]]) -> dict[str, float]:
    """By id, the share of its inputs that may be errors. A later stage has that of the experiment which it follows."""
    shares: dict[str, float] = {}
    for experiment in experiments:
        plan = experiment.plan
        if isinstance(plan, LaterStage):
            shares[experiment.id] = shares[plan.follows]
        else:
            assert isinstance(plan.settings, RecursionJob)
            shares[experiment.id] = plan.settings.max_errors
    return shares


def is_hopeless(experiment: Experiment[RunPlan], writer: Writer) -> bool:
    """Has it given many errors, and nothing else?"""
    errors = writer.manifest.errors(experiment.id)
    return errors >= HOPELESS_ERRORS and errors == writer.manifest.done(experiment.id)


def refuse_errors(experiment: Experiment[RunPlan], max_errors: float, writer: Writer) -> None:
    """Fail if more of the experiment's inputs are errors than its job allows."""
    errors = writer.manifest.errors(experiment.id)
    inputs = experiment.plan.n_inputs
    if errors / inputs > max_errors:
        raise RunError(
            f"{errors:,} of the {inputs:,} inputs of `{experiment.name}` are errors, more than max_errors "
            f"({max_errors:g}). All results are kept; --retry-errors tries those again. "
            f"For the causes: fpray sql {writer.folder} errors"
        )
