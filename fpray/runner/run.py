"""Run or resume a job: work out what its folder lacks, and commit that as it comes in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike

from fpray.cluster.start import connected
from fpray.core.errors import JobError, RunError
from fpray.core.work import Work
from fpray.families.base import RecursionJob
from fpray.job.experiment import Experiment, differences
from fpray.runner.progress import Meter
from fpray.runner.stored import Shuffled
from fpray.runner.tabulate import Tabulator
from fpray.store.folder import Folder
from fpray.store.manifest import MANIFEST, Entry, Manifest
from fpray.store.remote import open_folder
from fpray.store.schema import union
from fpray.store.writer import Writer


@dataclass(frozen=True)
class Options:
    """How to run. None of it changes a result."""

    workers: int | None = None
    address: str | None = None
    overwrite: bool = False
    quiet: bool = False
    retry_errors: bool = False

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise JobError("--workers: give 1 or more.")


def entry(experiment: Experiment) -> Entry:
    plan = experiment.plan
    facts = plan.facts | ({"job_folder": str(experiment.folder)} if experiment.folder else {})
    return Entry(experiment.name, plan.n_inputs, experiment.identity, experiment.settings, facts, plan.probe)


def run_folder(out: str | PathLike[str]) -> Folder:
    """A folder that is a run already, or that nobody else uses."""
    folder = open_folder(out)
    if (held := folder.sizes()) and MANIFEST not in held:
        raise JobError(f"--out: {folder} holds other files, such as {min(held)}. Choose a new or empty folder.")
    return folder


def run(experiments: Sequence[Experiment], folder: Folder, options: Options) -> None:
    kind, meter = experiments[0].plan.settings.kind, Meter(options.quiet)
    tabulators = {experiment.id: Tabulator.of(experiment) for experiment in experiments}
    tables = dict.fromkeys(name for tabulator in tabulators.values() for name in tabulator.schemas)
    schemas = {name: union(t.schemas[name] for t in tabulators.values() if name in t.schemas) for name in tables}
    with folder.locked():
        writer = Writer(folder, Manifest.read(folder) or Manifest(kind))
        if not options.overwrite:
            _refuse_changes(writer.manifest, experiments, folder)
        for file in writer.adopt(kind, {experiment.id: entry(experiment) for experiment in experiments}, schemas):
            meter.say(f"{folder}/{file} is damaged or missing. Its inputs will run again.")
        if options.retry_errors:
            writer.forget_errors("traces")
        writer.forget(_outdated(experiments, writer.manifest))
        for experiment in experiments:
            held = {table for commit in writer.manifest.of(experiment.id) for table in commit.parts}
            if not held.issuperset(experiment.plan.tables):
                writer.add(experiment.id, tabulators[experiment.id].whole(experiment.plan.tables), None)
        writer.flush()
        if unfinished := [experiment for experiment in experiments if writer.manifest.missing(experiment.id)]:
            _execute(unfinished, tabulators, writer, options, meter)
        else:
            meter.say(f"{folder} is finished: nothing to do.")
    _refuse_errors(writer.manifest, experiments, folder)


def _outdated(experiments: Sequence[Experiment], manifest: Manifest) -> list[str]:
    """The sequels that read results which are about to change."""
    changing = {e.plan.follows or e.id for e in experiments if not e.plan.reads and manifest.missing(e.id)}
    return [e.id for e in experiments if e.plan.reads and e.plan.follows in changing]


def _execute(
    experiments: Sequence[Experiment], tabulators: dict[str, Tabulator], writer: Writer, options: Options, meter: Meter
) -> None:
    for experiment in experiments:
        meter.add(experiment.id, experiment.name, writer.manifest.done(experiment.id), experiment.plan.n_inputs)
    if (seconds := _seconds_left(experiments, writer.manifest)) > 60:
        meter.say(f"This is roughly {seconds / 60:,.0f} minutes of work for one core of this machine.")
    with connected(options.address, cores_for(experiments, options)) as embedded, meter:
        from fpray.cluster.scheduler import Done, Failed, Scheduler, Waiting

        scheduler = Scheduler(options.workers, embedded)
        first, second = [e for e in experiments if not e.plan.reads], [e for e in experiments if e.plan.reads]
        for stage in filter(None, (first, second)):
            works = [_work(experiment, tabulators[experiment.id], writer) for experiment in stage]
            try:
                for event in scheduler.execute(works):
                    if isinstance(event, Done):
                        writer.add(event.key, event.result, event.ran_on)
                        meter.advance(event.key, len(event.ids))
                    elif isinstance(event, Failed):
                        writer.add(event.key, tabulators[event.key].failure(event.row, event.cause), None)
                        meter.advance(event.key, 1)
                    elif isinstance(event, Waiting):
                        meter.say(event.message)
                    if writer.due:
                        writer.flush()
                        _stop_if_hopeless(writer.manifest, stage, writer.folder)
            finally:
                writer.flush()


def _work(experiment: Experiment, tabulator: Tabulator, writer: Writer) -> Work:
    key, plan, manifest = experiment.id, experiment.plan, writer.manifest
    work = experiment.work(shards(manifest.missing(key), plan.shard_size))
    work = replace(
        work,
        program=replace(work.program, start=partial(tabulator.around, plan.start)),
        proven=manifest.done(key) > manifest.errors(key),
    )
    return replace(work, reader=Shuffled.of(plan, writer.folder, manifest), splittable=False) if plan.reads else work


def _seconds_left(experiments: Sequence[Experiment], manifest: Manifest) -> float:
    return sum((e.plan.seconds or 0) * (1 - manifest.done(e.id) / e.plan.n_inputs) for e in experiments)


def cores_for(experiments: Sequence[Experiment], options: Options) -> int | None:
    """For an embedded Ray. A pool shares the machine's cores out by itself."""
    if experiments[0].plan.pooled or not options.workers:
        return None
    return options.workers * max(experiment.plan.settings.resources.cpus or 1 for experiment in experiments)


def shards(gaps: list[range], size: int) -> Iterator[range]:
    """Cut at multiples of `size`, so that a resumed run makes the batches that a whole one would."""
    for gap in gaps:
        for start in range(gap.start - gap.start % size, gap.stop, size):
            yield range(max(start, gap.start), min(start + size, gap.stop))


def _refuse_changes(manifest: Manifest, experiments: Sequence[Experiment], folder: Folder) -> None:
    entries = {experiment.id: entry(experiment) for experiment in experiments}
    new = [found.identity for key, found in entries.items() if key not in manifest.experiments]
    for key, old in manifest.experiments.items():
        if not manifest.done(key) or (key in entries and old.behaves_like(entries[key])):
            continue
        changes = min((differences(old.identity, identity) for identity in new), key=len, default=[])
        changes = ["the model's outputs changed"] if key in entries else changes
        what = f"would change `{old.name}`: {'; '.join(changes)}" if changes else f"would drop `{old.name}`"
        raise JobError(
            f"--out: {folder} holds other results. This job {what}. "
            "Choose another folder, or give --overwrite to delete the experiments that this job doesn't have."
        )


def _stop_if_hopeless(manifest: Manifest, experiments: Sequence[Experiment], folder: Folder) -> None:
    """Don't go on with an experiment that has failed already, and has given nothing but errors."""
    _refuse_errors(manifest, [e for e in experiments if manifest.errors(e.id) == manifest.done(e.id) >= 100], folder)


def _refuse_errors(manifest: Manifest, experiments: Sequence[Experiment], folder: Folder) -> None:
    for experiment in experiments:
        job, errors, inputs = (experiment.plan.settings, manifest.errors(experiment.id), experiment.plan.n_inputs)
        if isinstance(job, RecursionJob) and errors / inputs > job.max_errors:
            raise RunError(
                f"{errors:,} of the {inputs:,} inputs of `{experiment.name}` are errors, more than max_errors "
                f"({job.max_errors:g}). All results are kept; --retry-errors tries those again. "
                f"For the causes: fpray sql {folder} errors"
            )
