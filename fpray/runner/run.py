"""Run or resume a job: send what its folder lacks to the cluster, and commit the results as they come in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fpray.analysis.connection import OpenedRun
from fpray.cluster.events import Done, Failed, Notice
from fpray.cluster.start import connected
from fpray.core.work import Work
from fpray.families.plans import Measurement, RunPlan
from fpray.job.experiment import Experiment
from fpray.runner.errors import allowed_shares, is_hopeless, refuse_errors
from fpray.runner.options import Options
from fpray.runner.progress import Meter
from fpray.runner.resume import resume
from fpray.runner.shards import cores_for, shards
from fpray.runner.stages import in_rounds, reads_results, stored_results
from fpray.runner.tabulate import Tabulator, tabulator_for
from fpray.runner.takeover import Takeover, to_succeed_first
from fpray.store.folder import Folder
from fpray.store.manifest import Manifest
from fpray.store.writer import Writer

if TYPE_CHECKING:
    from fpray.cluster.scheduler import Scheduler

SECONDS_PER_MINUTE = 60


def run(experiments: Sequence[Experiment[RunPlan]], folder: Folder, options: Options) -> None:
    """Finish these experiments in this folder. Too many errors fail the run, but what is committed stays."""
    meter = Meter(options.quiet)
    max_errors = allowed_shares(experiments)
    with folder.locked():
        writer = Writer(folder, Manifest.read(folder) or Manifest(experiments[0].plan.settings.kind))
        with writer.tentatively():
            overwrites = resume(experiments, writer, options, meter)
            unfinished = [experiment for experiment in experiments if writer.manifest.missing(experiment.id)]
            if not unfinished or not writer.takes_back_results:
                writer.confirm()
            if unfinished:
                awaited = to_succeed_first(unfinished, writer.manifest) if overwrites else []
                _finish(unfinished, Takeover(writer, awaited), max_errors, options, meter)
            else:
                meter.say(f"{folder} is finished: nothing to do.")
    for experiment in experiments:
        refuse_errors(experiment, max_errors[experiment.id], writer)


def _finish(
    experiments: Sequence[Experiment[RunPlan]],
    takeover: Takeover,
    max_errors: Mapping[str, float],
    options: Options,
    meter: Meter,
) -> None:
    writer = takeover.writer
    for experiment in experiments:
        meter.add(experiment.id, experiment.name, writer.manifest.done(experiment.id), experiment.plan.n_inputs)
    minutes = sum(_seconds_left(experiment, writer.manifest) for experiment in experiments) / SECONDS_PER_MINUTE
    if minutes > 1:
        meter.say(f"This is roughly {minutes:,.0f} minutes of work for one core of this machine.")

    with connected(options.address, cores_for(experiments, options)) as embedded, meter:
        # Ray reads its environment when it is imported, and `connected` has only now set that.
        from fpray.cluster.scheduler import Scheduler

        scheduler = Scheduler(options.workers, embedded)
        for one_round in in_rounds(takeover.in_order(experiments)):
            try:
                _commit_as_they_come(one_round, scheduler, takeover, max_errors, meter)
            finally:
                writer.flush()
            takeover.refuse_failure()


def _commit_as_they_come(
    experiments: Sequence[Experiment[RunPlan]],
    scheduler: "Scheduler",
    takeover: Takeover,
    max_errors: Mapping[str, float],
    meter: Meter,
) -> None:
    writer = takeover.writer
    tabulators = {experiment.id: tabulator_for(experiment) for experiment in experiments}
    shard_sizes = {experiment.id: experiment.plan.shard_size for experiment in experiments}
    for event in scheduler.execute(_works(experiments, tabulators, writer)):
        if isinstance(event, Done):
            is_piece = len(event.ids) < shard_sizes[event.key]
            writer.add(event.key, event.result._replace(is_piece=is_piece), event.ran_on)
            takeover.note(event.key, event.result)
            meter.advance(event.key, len(event.ids))
        elif isinstance(event, Failed):
            result = tabulators[event.key].of_failure(event.row, event.cause)
            writer.add(event.key, result, None)
            takeover.note(event.key, result)
            meter.advance(event.key, 1)
        elif isinstance(event, Notice):
            meter.say(event.message)
        if writer.due:
            writer.flush()
            for experiment in experiments:
                if is_hopeless(experiment, writer) and not writer.is_tentative:
                    refuse_errors(experiment, max_errors[experiment.id], writer)


def _works(
    experiments: Sequence[Experiment[RunPlan]], tabulators: Mapping[str, Tabulator], writer: Writer
) -> list[Work]:
    works = {experiment.id: _work(experiment, tabulators[experiment.id], writer.manifest) for experiment in experiments}
    stages = {experiment.id: experiment.plan for experiment in experiments if reads_results(experiment.plan)}
    if stages:
        readers = stored_results(list(stages.values()), OpenedRun.in_folder(writer.folder, writer.manifest))
        for (key, stage), reader in zip(stages.items(), readers, strict=True):
            works[key] = replace(works[key], reader=reader, splittable=isinstance(stage, Measurement))
    return list(works.values())


def _work(experiment: Experiment[RunPlan], tabulator: Tabulator, manifest: Manifest) -> Work:
    plan = experiment.plan
    work = experiment.work(shards(manifest.missing(experiment.id), plan.shard_size))
    has_succeeded_before = manifest.done(experiment.id) > manifest.errors(experiment.id)
    return replace(work, program=tabulator.around(plan.program), proven=has_succeeded_before)


def _seconds_left(experiment: Experiment[RunPlan], manifest: Manifest) -> float:
    share_left = 1 - manifest.done(experiment.id) / experiment.plan.n_inputs
    return (experiment.plan.seconds or 0) * share_left
