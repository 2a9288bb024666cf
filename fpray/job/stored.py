"""A run's experiments, planned again from what the run remembers of them."""

from collections.abc import Sequence
from pathlib import Path

from fpray.core.errors import JobError
from fpray.families import family
from fpray.families.plans import LaterStage, Measurement, RunPlan
from fpray.job.experiment import Experiment, fewest_differences, plan_run
from fpray.job.file import JobFile, blaming
from fpray.job.parsing import plain
from fpray.job.validate import validate_stored
from fpray.store.manifest import Entry, Manifest

TITLE = "the run's job (if its files have moved, give --job)"


def replanned(manifest: Manifest, job: JobFile | None) -> list[Experiment[RunPlan]]:
    """The experiments that have results, and then such measurements of them.

    Without `job`, the data and the model must lie where they did.
    """
    entries = {key: entry for key, entry in manifest.recursions.items() if manifest.done(key)}
    job = job or _remembered(manifest.kind, list(entries.values()))
    experiments = plan_run(job)
    planned = {experiment.id: experiment for experiment in experiments if not isinstance(experiment.plan, LaterStage)}
    new_identities = [experiment.identity for key, experiment in planned.items() if key not in entries]
    for key, entry in entries.items():
        if key not in planned:
            changes = "; ".join(fewest_differences(entry.identity, new_identities)) or "it is gone"
            raise JobError(f"`{entry.name}` can't be replayed, as its job is no longer the same: {changes}.")
    measurements = [stage for stage in experiments if isinstance(stage.plan, Measurement) and manifest.done(stage.id)]
    return [*(planned[key] for key in entries), *measurements]


def _remembered(kind: str, entries: Sequence[Entry]) -> JobFile:
    if not entries:
        raise JobError("the run has no results yet.")
    job_folder = entries[0].facts.job_folder
    if job_folder is None:
        raise JobError("--job: the run doesn't say where its job was, so give it.")

    folder = Path(job_folder)
    without_stages = dict.fromkeys(family(kind).staged_jobs)
    with blaming(TITLE):
        points = [validate_stored(plain(entry.settings) | without_stages) for entry in entries]
        for point in points:
            point.locate(folder)
    return JobFile(TITLE, folder, points)
