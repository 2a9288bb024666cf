"""Make a run folder fit a job: keep the results that the job still has, and take back those that it must redo."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from os import PathLike

import pyarrow as pa

from fpray.core.errors import JobError
from fpray.families.plans import LaterStage, Measurement, RunPlan
from fpray.job.experiment import Experiment, fewest_differences
from fpray.runner.errors import forget_errors
from fpray.runner.extend import inheritances, stages_to_redo
from fpray.runner.options import Options
from fpray.runner.progress import Meter
from fpray.runner.stages import outdated
from fpray.runner.tabulate import tabulator_for
from fpray.store.folder import Folder
from fpray.store.manifest import MANIFEST, Entry, Facts, Manifest
from fpray.store.remote import open_folder
from fpray.store.revision import Inheritance
from fpray.store.schema import union
from fpray.store.writer import Writer


def run_folder(out: str | PathLike[str]) -> Folder:
    """A folder that is a run already, or that nobody else uses."""
    folder = open_folder(out)
    names = folder.sizes().keys()
    if names and MANIFEST not in names:
        raise JobError(f"--out: {folder} holds other files, such as {min(names)}. Choose a new or empty folder.")
    return folder


def entry_for(experiment: Experiment[RunPlan]) -> Entry:
    """What a run remembers of an experiment."""
    plan = experiment.plan
    facts = Facts(
        explainer=plan.title,
        dtype=plan.dtype,
        classes=None if plan.classes is None else list(plan.classes),
        job_folder=None if experiment.folder is None else str(experiment.folder),
        follows=plan.follows if isinstance(plan, LaterStage) else None,
        is_measurement=isinstance(plan, Measurement) or None,
    )
    return Entry(experiment.name, plan.n_inputs, experiment.identity, experiment.settings, facts, list(plan.probe))


def resume(experiments: Sequence[Experiment[RunPlan]], writer: Writer, options: Options, meter: Meter) -> bool:
    """Leave the writer's manifest lacking just the inputs that have to run. Returns whether that overwrites results."""
    kind = experiments[0].plan.settings.kind
    entries = {experiment.id: entry_for(experiment) for experiment in experiments}
    found = writer.manifest
    inherited = inheritances(found, experiments, entries)
    extended = {*inherited, *stages_to_redo(found, entries, inherited)}
    overwritten = [key for key in _not_in_job(found, entries) if key not in extended]
    if overwritten and not options.overwrite:
        raise _refusal(overwritten[0], found, entries, inherited, writer.folder)

    for file in writer.adopt(kind, entries, _schemas(experiments), inherited):
        meter.say(f"{writer.folder}/{file} is damaged or missing. Its inputs will run again.")
    for key, inheritance in inherited.items():
        heir = entries[inheritance.heir]
        meter.say(
            f"`{heir.name}` grows from {found.experiments[key].inputs:,} inputs to {heir.inputs:,}, "
            f"of which {writer.manifest.done(inheritance.heir):,} need not run again."
        )
    if options.retry_errors:
        for experiment in experiments:
            forget_errors(experiment, writer)
    writer.forget(outdated(experiments, writer.manifest))
    for experiment in experiments:
        _add_own_rows(experiment, writer)
    writer.flush()
    return bool(overwritten)


def _schemas(experiments: Sequence[Experiment[RunPlan]]) -> dict[str, pa.Schema]:
    """Each table has the columns of all experiments."""
    by_table = defaultdict(list)
    for experiment in experiments:
        for name, schema in tabulator_for(experiment).schemas.items():
            by_table[name].append(schema)
    return {name: union(schemas) for name, schemas in by_table.items()}


def _add_own_rows(experiment: Experiment[RunPlan], writer: Writer) -> None:
    """Write the rows that belong to no input, unless the folder has them."""
    needed_tables = {row.table for row in experiment.plan.own_rows}
    stored_tables = {table for commit in writer.manifest.of(experiment.id) for table in commit.parts}
    if not needed_tables <= stored_tables:
        writer.add(experiment.id, tabulator_for(experiment).of_experiment(experiment.plan.own_rows), None)


def _not_in_job(manifest: Manifest, entries: dict[str, Entry]) -> Iterator[str]:
    """The ids of the folder's experiments that have results, and that the job would change or drop."""
    for key, old in manifest.experiments.items():
        is_kept = key in entries and old.behaves_like(entries[key])
        if not is_kept and manifest.done(key):
            yield key


def _refusal(
    key: str, manifest: Manifest, entries: dict[str, Entry], inherited: dict[str, Inheritance], folder: Folder
) -> JobError:
    old = manifest.experiments[key]
    heirs = {inheritance.heir for inheritance in inherited.values()}
    new_identities = [
        entry.identity
        for new_key, entry in entries.items()
        if new_key not in manifest.experiments and (entry.facts.follows or new_key) not in heirs
    ]
    changes = ["the model's outputs changed"] if key in entries else fewest_differences(old.identity, new_identities)
    effect = f"would change `{old.name}`: {'; '.join(changes)}" if changes else f"would drop `{old.name}`"
    return JobError(
        f"--out: {folder} holds other results. This job {effect}. "
        "To go on with it, set back what has changed, as with --set. "
        "Or choose another folder, or give --overwrite to delete the experiments that this job doesn't have."
    )
