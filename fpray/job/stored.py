"""A run's experiments, planned again from what the run remembers of them."""

from collections.abc import Sequence
from pathlib import Path

from fpray.core.errors import JobError
from fpray.job.experiment import Experiment, differences, plan
from fpray.job.file import JobFile, blaming, plain
from fpray.job.validate import validate
from fpray.store.manifest import Entry, Manifest


def replanned(manifest: Manifest, job: JobFile | None) -> list[Experiment]:
    """Those that have results. Without `job`, the data and the model must lie where they did."""
    entries = {key: entry for key, entry in manifest.recursions.items() if manifest.done(key)}
    planned = {e.id: e for e in plan(job or _remembered(list(entries.values()))) if not e.plan.follows}
    for key, entry in entries.items():
        new = [experiment.identity for other, experiment in planned.items() if other not in entries]
        if key not in planned:
            changes = min((differences(entry.identity, identity) for identity in new), key=len, default=["it is gone"])
            raise JobError(f"`{entry.name}` can't be replayed, as its job is no longer the same: {'; '.join(changes)}.")
    return [planned[key] for key in entries]


def _remembered(entries: Sequence[Entry]) -> JobFile:
    if not entries:
        raise JobError("the run has no results yet.")
    title, folder = "the run's job (if its files have moved, give --job)", Path(entries[0].facts.get("job_folder", "."))
    with blaming(title):
        points = [validate(plain(entry.settings) | {"audit": None}, training=False) for entry in entries]
        for point in points:
            point.locate(folder)
    return JobFile(title, folder, points)
