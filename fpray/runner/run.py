"""Run or resume a job: send what its folder lacks to the cluster, and commit the results as they come in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fpray.analysis.connection import OpenedRun
from fpray.cluster.events import Done, Failed, Waiting
from fpray.cluster.start import connected
from fpray.core.errors import RunError
from fpray.core.work import Work
from fpray.families.plans import Measurement, RunPlan
from fpray.families.settings import RecursionJob
from fpray.job.experiment import Experiment
from fpray.runner.options import Options
from fpray.runner.progress import Meter
from fpray.runner.resume import resume
from fpray.runner.shards import cores_for, shards
from fpray.runner.stages import StoredResults, in_rounds, reads_results
from fpray.runner.tabulate import Tabulator, tabulator_for
from fpray.store.folder import Folder
from fpray.store.manifest import Manifest
from fpray.store.writer import Writer

if TYPE_CHECKING:
    from fpray.cluster.scheduler import Scheduler

SECONDS_PER_MINUTE = 60
HOPELESS_ERRORS = 100
"""An experiment that has given this many errors, and nothing else, is not run to its end."""


def run(experiments: Sequence[Experiment[RunPlan]], folder: Folder, options: Options) -> None:
    """Finish these experiments in this folder. Too many errors fail the run, but what is committed stays."""
    meter = Meter(options.quiet)
    with folder.locked():
        writer = resume(experiments, folder, options, meter)
        unfinished = [experiment for experiment in experiments if writer.manifest.missing(experiment.id)]
        if unfinished:
            _finish(unfinished, writer, options, meter)
        else:
            meter.say(f"{folder} is finished: nothing to do.")
    for experiment in experiments:
        _refuse_errors(experiment, writer)


def _finish(experiments: Sequence[Experiment[RunPlan]], writer: Writer, options: Options, meter: Meter) -> None:
    for experiment in experiments:
        meter.add(experiment.id, experiment.name, writer.manifest.done(experiment.id), experiment.plan.n_inputs)
    minutes = sum(_seconds_left(experiment, writer.manifest) for experiment in experiments) / SECONDS_PER_MINUTE
    if minutes > 1:
        meter.say(f"This is roughly {minutes:,.0f} minutes of work for one core of this machine.")

    with connected(options.address, cores_for(experiments, options)) as embedded, meter:
        # Ray reads its environment when it is imported, and `connected` has only now set that.
        from fpray.cluster.scheduler import Scheduler

        scheduler = Scheduler(options.workers, embedded)
        for one_round in in_rounds(experiments):
            try:
                _commit_as_they_come(one_round, scheduler, writer, meter)
            finally:
                writer.flush()


def _commit_as_they_come(
    experiments: Sequence[Experiment[RunPlan]], scheduler: "Scheduler", writer: Writer, meter: Meter
) -> None:
    tabulators = {experiment.id: tabulator_for(experiment) for experiment in experiments}
    works = [_work(experiment, tabulators[experiment.id], writer) for experiment in experiments]
    for event in scheduler.execute(works):
        if isinstance(event, Done):
            writer.add(event.key, event.result, event.ran_on)
            meter.advance(event.key, len(event.ids))
        elif isinstance(event, Failed):
            writer.add(event.key, tabulators[event.key].of_failure(event.row, event.cause), None)
            meter.advance(event.key, 1)
        elif isinstance(event, Waiting):
            meter.say(event.message)
        if writer.due:
            writer.flush()
            _stop_if_hopeless(experiments, writer)


def _work(experiment: Experiment[RunPlan], tabulator: Tabulator, writer: Writer) -> Work:
    plan = experiment.plan
    manifest = writer.manifest
    work = experiment.work(shards(manifest.missing(experiment.id), plan.shard_size))
    has_succeeded_before = manifest.done(experiment.id) > manifest.errors(experiment.id)
    work = replace(work, program=tabulator.around(plan.program), proven=has_succeeded_before)
    if reads_results(plan):
        reader = StoredResults.of(plan, OpenedRun.in_folder(writer.folder, manifest))
        return replace(work, reader=reader, splittable=isinstance(plan, Measurement))
    return work


def _seconds_left(experiment: Experiment[RunPlan], manifest: Manifest) -> float:
    share_left = 1 - manifest.done(experiment.id) / experiment.plan.n_inputs
    return (experiment.plan.seconds or 0) * share_left


def _stop_if_hopeless(experiments: Sequence[Experiment[RunPlan]], writer: Writer) -> None:
    for experiment in experiments:
        errors = writer.manifest.errors(experiment.id)
        if errors >= HOPELESS_ERRORS and errors == writer.manifest.done(experiment.id):
            _refuse_errors(experiment, writer)


def _refuse_errors(experiment: Experiment[RunPlan], writer: Writer) -> None:
    """Fail if more of the experiment's inputs are errors than its job allows."""
    job = experiment.plan.settings
    errors = writer.manifest.errors(experiment.id)
    inputs = experiment.plan.n_inputs
    if isinstance(job, RecursionJob) and errors / inputs > job.max_errors:
        raise RunError(
            f"{errors:,} of the {inputs:,} inputs of `{experiment.name}` are errors, more than max_errors "
            f"({job.max_errors:g}). All results are kept; --retry-errors tries those again. "
            f"For the causes: fpray sql {writer.folder} errors"
        )
