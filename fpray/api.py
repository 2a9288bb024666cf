"""fpray from Python. The commands are thin shells around these functions."""

from collections.abc import Mapping
from functools import lru_cache
from math import ceil
from typing import Any

import pyarrow as pa

from fpray.core.errors import JobError
from fpray.core.workspace import Workspace
from fpray.families.base import RecursionJob
from fpray.job import file as job_file
from fpray.job.experiment import Experiment, plan
from fpray.job.file import JobLike
from fpray.job.stored import replanned
from fpray.job.sweep import expand
from fpray.job.validate import validate
from fpray.results import Location, Run, Traced
from fpray.runner import run as running
from fpray.runner import train as training
from fpray.runner.tabulate import Tabulator
from fpray.runner.verify import Verified
from fpray.runner.verify import verify as replay
from fpray.store.manifest import Commit, Manifest
from fpray.store.remote import open_folder

__all__ = ["Run", "Traced", "audit", "check", "compare_backends", "open", "run", "trace", "train", "verify"]
Overrides = Mapping[str, Any] | None


def open(run: Location, *others: Location) -> Run:
    """Open a run, finished or not, or several as one."""
    return Run(run, *others)


def check(job: JobLike, *, set: Overrides = None) -> list[dict[str, Any]]:
    """Validate a job of either sort and try its models, without running. Returns its experiments."""
    loaded = job_file.load(job, set, training=None)
    experiments, load = plan(loaded), lru_cache(maxsize=1)(lambda digest: loads[digest](_device(None)))
    loads = {experiment.plan.digests["model"]: experiment.plan.load for experiment in experiments}
    with job_file.blaming(loaded.title):
        for planned in (experiment.plan for experiment in experiments if experiment.plan.untried):
            planned.start(load(planned.digests["model"]))
    return [
        {
            "experiment": e.id,
            "name": e.name,
            "inputs": e.plan.n_inputs,
            "core_seconds": e.plan.seconds and ceil(e.plan.seconds),
        }
        for e in experiments
    ]


def compare_backends(job: JobLike, *, set: Overrides = None) -> list[dict[str, Any]]:
    """Give a job's language models the same work on transformers and on vLLM, and say whether they agree."""
    loaded = job_file.load(job, set)
    points, workspace = [point for point in loaded.points if isinstance(point, RecursionJob)], Workspace(loaded.folder)
    with job_file.blaming(loaded.title):
        return [{"name": p.name or p.kind} | row for p in points for row in p.compare_backends(workspace)]


def run(
    job: JobLike,
    out: Location,
    *,
    set: Overrides = None,
    workers: int | None = None,
    address: str | None = None,
    overwrite: bool = False,
    retry_errors: bool = False,
    quiet: bool = False,
) -> Run:
    """Run a job, given as a file or a mapping, or resume it. `set` holds overrides by dotted key."""
    options = running.Options(workers, address, overwrite, quiet, retry_errors)
    loaded, folder = job_file.load(job, set), running.run_folder(out)
    running.run(plan(loaded), folder, options)
    return Run(out)


def audit(
    job: JobLike,
    out: Location,
    *,
    set: Overrides = None,
    workers: int | None = None,
    address: str | None = None,
    overwrite: bool = False,
    retry_errors: bool = False,
    quiet: bool = False,
) -> Run:
    """Run a features job and audit its explanations, or resume that. What `out` holds of the job is not run again."""
    options = running.Options(workers, address, overwrite, quiet, retry_errors)
    loaded, folder = job_file.load(job, set, audit=True), running.run_folder(out)
    running.run(plan(loaded), folder, options)
    return Run(out)


def train(
    job: JobLike,
    out: Location,
    *,
    set: Overrides = None,
    workers: int | None = None,
    address: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> dict[str, dict[str, Any]]:
    """Train a job's models. Returns each one's card, by its folder."""
    options = running.Options(workers, address, overwrite, quiet)
    loaded, folder = job_file.load(job, set, training=True), open_folder(out)
    return training.train(plan(loaded), folder, options)


def verify(
    run: Location,
    *,
    sample: int | None = 200,
    job: JobLike | None = None,
    set: Overrides = None,
    workers: int | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Verified:
    """Replay a seeded sample of each experiment's inputs, or with None all, against what the run has stored.

    The run remembers its job. If the data or the model has moved, give the `job` and its `set` again.
    """
    if sample is not None and sample < 1:
        raise JobError("--sample: give 1 or more.")
    if set and job is None:
        raise JobError("--set: it changes the job that --job names, so give that too.")
    manifest = Manifest.need(folder := open_folder(run))
    experiments = replanned(manifest, None if job is None else job_file.load(job, set))
    return replay(experiments, folder, manifest, sample, running.Options(workers, address, quiet=quiet))


def trace(
    model: Any,
    inputs: Any,
    explainer: str | Mapping[str, Any] | None = None,
    *,
    labels: Any = None,
    kind: str = "features",
    device: Any = None,
    set: Overrides = None,
    **settings: Any,
) -> Traced:
    """The recursion on a model and inputs in memory, in this process, with no Ray and no files.

    `explainer` is a name or a job's `explainer` block. `settings` are a job's other keys, such as
    `seed` and `max_steps`; nested ones go in `set`. The caller's model is left as it is.
    """
    block = {"name": explainer} if isinstance(explainer, str) else explainer
    raw = {"kind": kind, "data": {"source": "memory"}, "model": {"source": "memory"}, "explainer": block}
    point, *others = expand(job_file.plain(raw | settings), job_file.plain(set or {}))
    if others:
        raise JobError("sweep: `trace` runs one experiment. Call it in a loop, or use `run`.")
    job = validate(point, training=False)
    assert isinstance(job, RecursionJob)
    experiment = Experiment(job.plan_in_memory(model, inputs, labels))
    planned, tabulator = experiment.plan, Tabulator.of(experiment)
    process = tabulator.around(planned.start, planned.load(_device(device)))
    results = [
        process(planned.source.read(ids)) for ids in running.shards([range(planned.n_inputs)], planned.shard_size)
    ]

    results.append(tabulator.whole(planned.tables))

    done = Commit(experiment.id, [(0, planned.n_inputs)], sum(result.errors for result in results), 0, {})
    manifest = Manifest(kind, {experiment.id: running.entry(experiment)}, tabulator.schemas, [done])
    tables = {
        name: pa.concat_tables([schema.empty_table(), *(r.tables[name] for r in results if name in r.tables)])
        for name, schema in tabulator.schemas.items()
    }
    return Traced(manifest, tables)


def _device(asked: Any) -> str:
    import torch

    device = str(asked or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise JobError(f"device: torch finds no GPU for `{device}`.")
    return device
