"""A job with a higher `data.limit` has other ids, and yet the folder's results are the start of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from fpray.core.workspace import Workspace
from fpray.families import family
from fpray.families.plans import DIGESTS_OF_INPUTS, LaterStage, RunPlan
from fpray.inputs.source import survey
from fpray.job.experiment import Experiment
from fpray.job.parsing import plain
from fpray.recursion.rows import TraceRow
from fpray.store.manifest import Entry, Manifest
from fpray.store.revision import Inheritance


def inheritances(
    manifest: Manifest, experiments: Sequence[Experiment[RunPlan]], entries: dict[str, Entry]
) -> dict[str, Inheritance]:
    """By the id of each of the folder's experiments that the job extends, what passes to the larger one."""
    recursions = [experiment for experiment in experiments if not isinstance(experiment.plan, LaterStage)]
    unstarted = [experiment for experiment in recursions if not manifest.done(experiment.id)]
    unstarted.sort(key=lambda experiment: experiment.plan.n_inputs)
    left_behind = [key for key in manifest.recursions if key not in entries and manifest.done(key)]
    # In a sweep of limits, the largest has the fewest heirs to choose from.
    left_behind.sort(key=lambda key: manifest.experiments[key].inputs, reverse=True)

    workspace = Workspace(experiments[0].folder) if experiments[0].folder else Workspace()
    found = {}
    for key in left_behind:
        old = manifest.experiments[key]
        for larger in unstarted:
            if not _may_extend(old, entries[larger.id]):
                continue
            smaller = _with_limit(larger, _rows_used(old), workspace)
            if smaller and smaller.id == key and _starts_with(larger.plan, smaller.plan, workspace):
                found[key] = _inheritance(smaller.plan, larger)
                unstarted = [experiment for experiment in unstarted if experiment is not larger]
                break
    return found


def stages_to_redo(manifest: Manifest, entries: dict[str, Entry], inherited: dict[str, Inheritance]) -> Iterator[str]:
    """The ids of the extended experiments' later stages, as far as the job has the same after their heirs."""
    planned = [plain(entry.identity["settings"]) for entry in entries.values() if entry.facts.follows]
    for key, old in manifest.experiments.items():
        if old.facts.follows in inherited:
            after_heir = old.identity["settings"] | {"follows": inherited[old.facts.follows].heir}
            if after_heir in planned:
                yield key


def _may_extend(old: Entry, new: Entry) -> bool:
    """Do they differ only in their inputs, of which the new one has more?"""
    is_alike = _apart_from_inputs(old) == _apart_from_inputs(new) and old.behaves_like(new)
    return is_alike and old.inputs < new.inputs


def _apart_from_inputs(entry: Entry) -> Any:
    return plain([entry.identity["settings"], entry.identity["content"] | dict.fromkeys(DIGESTS_OF_INPUTS)])


def _rows_used(old: Entry) -> int:
    """`data.limit` counts rows, and a row may have been cut into several inputs."""
    limit: int | None = old.settings["data"]["limit"]
    return min(limit or old.inputs, old.inputs)


def _with_limit(experiment: Experiment[RunPlan], limit: int, workspace: Workspace) -> Experiment[RunPlan] | None:
    """The same point of the job, planned again with this limit. None if no such job could have run."""
    point = experiment.point
    if point is None or point.data is None:
        return None
    try:
        limited = replace(point, data=replace(point.data, limit=limit))
        return Experiment(family(point.kind).plan_files(limited, workspace))
    except ValueError:  # Settings raise this, and planning a `JobError`, which is one.
        return None


def _starts_with(larger: RunPlan, smaller: RunPlan, workspace: Workspace) -> bool:
    """Are the first rows read and labelled alike, however many follow them?"""
    ids = range(smaller.n_inputs)
    digests = (larger.digests["data"], larger.digests["model"])

    def compare() -> bool:
        return survey(larger.source.scan(ids)).digest == survey(smaller.source.scan(ids)).digest

    return workspace.once((repr(larger.settings.data), digests, ids, "same start"), compare)


def _inheritance(smaller: RunPlan, larger: Experiment[RunPlan]) -> Inheritance:
    """Some tables have rows for a sample of the inputs, and the larger experiment draws another."""
    from fpray.families.samples import sampled_inputs  # It loads torch, which a job that is refused doesn't wait for.

    before = sampled_inputs(smaller)
    after = sampled_inputs(larger.plan)
    return Inheritance(
        heir=larger.id,
        gaining=frozenset(input_id for table in after for input_id in after[table] - before[table]),
        losing={table: before[table] - after[table] for table in after},
        counted_table=TraceRow.table,
    )
