"""Make a run folder fit a job: keep the results that the job still has, and take back those that it must redo."""

from collections import defaultdict
from collections.abc import Sequence
from os import PathLike

import pyarrow as pa

from fpray.core.errors import JobError
from fpray.families.plans import LaterStage, Measurement, RunPlan
from fpray.job.experiment import Experiment, fewest_differences
from fpray.recursion.rows import TraceRow
from fpray.runner.options import Options
from fpray.runner.progress import Meter
from fpray.runner.stages import outdated
from fpray.runner.tabulate import tabulator_for
from fpray.store.folder import Folder
from fpray.store.manifest import MANIFEST, Entry, Facts, Manifest
from fpray.store.remote import open_folder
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
        notes=list(plan.notes) or None,
    )
    return Entry(experiment.name, plan.n_inputs, experiment.identity, experiment.settings, facts, list(plan.probe))


def resume(experiments: Sequence[Experiment[RunPlan]], folder: Folder, options: Options, meter: Meter) -> Writer:
    """The writer of a locked folder, whose manifest lacks just the inputs that have to run."""
    kind = experiments[0].plan.settings.kind
    entries = {experiment.id: entry_for(experiment) for experiment in experiments}
    manifest = Manifest.read(folder) or Manifest(kind)
    if not options.overwrite:
        _refuse_changes(manifest, entries, folder)

    writer = Writer(folder, manifest)
    for file in writer.adopt(kind, entries, _schemas(experiments)):
        meter.say(f"{folder}/{file} is damaged or missing. Its inputs will run again.")
    if options.retry_errors:
        writer.forget_errors(TraceRow.table)
    writer.forget(outdated(experiments, writer.manifest))
    for experiment in experiments:
        _add_own_rows(experiment, writer)
    writer.flush()
    return writer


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


def _refuse_changes(manifest: Manifest, entries: dict[str, Entry], folder: Folder) -> None:
    """A job may add experiments to a folder, but not change or drop one that has results."""
    new_identities = [entry.identity for key, entry in entries.items() if key not in manifest.experiments]
    for key, old in manifest.experiments.items():
        is_kept = key in entries and old.behaves_like(entries[key])
        if is_kept or not manifest.done(key):
            continue
        changes = (
            ["the model's outputs changed"] if key in entries else fewest_differences(old.identity, new_identities)
        )
        effect = f"would change `{old.name}`: {'; '.join(changes)}" if changes else f"would drop `{old.name}`"
        raise JobError(
            f"--out: {folder} holds other results. This job {effect}. "
            "Choose another folder, or give --overwrite to delete the experiments that this job doesn't have."
        )
