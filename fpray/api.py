"""fpray from Python. The commands are thin shells around these functions."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fpray.core import interrupts
from fpray.core.errors import JobError
from fpray.core.work import Record
from fpray.core.workspace import Workspace
from fpray.families import DEFAULT_KIND, family
from fpray.families.plans import Measurement, Plan, RunPlan
from fpray.families.settings import RecursionJob
from fpray.job.experiment import Experiment, plan_run, plan_training, with_stages
from fpray.job.file import JobFile, JobLike, blaming, load, load_for_objects
from fpray.job.stored import replanned
from fpray.results import Location, Run, Traced
from fpray.runner import run as running
from fpray.runner import train as training
from fpray.runner import trust
from fpray.runner import verify as verifying
from fpray.runner.here import trace_here, try_here
from fpray.runner.options import Options
from fpray.runner.resume import run_folder
from fpray.store.manifest import Manifest
from fpray.store.remote import open_folder

if TYPE_CHECKING:
    import torch

__all__ = ["Run", "Traced", "audit", "check", "compare_backends", "open", "run", "trace", "train", "verify"]
Overrides = Mapping[str, Any] | None
"""Values by dotted key, as `--set` gives them."""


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
    options = Options(workers=workers, address=address, overwrite=overwrite, retry_errors=retry_errors, quiet=quiet)
    return _run(load(job, set), out, options)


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
    """Run a job as if it had an `audit` block, or resume that. What `out` holds of the job is not run again."""
    options = Options(workers=workers, address=address, overwrite=overwrite, retry_errors=retry_errors, quiet=quiet)
    return _run(load(job, set, stage="audit"), out, options)


def _run(job: JobFile, out: Location, options: Options) -> Run:
    folder = run_folder(out)
    experiments = plan_run(job)
    trust.remember(experiments)
    with interrupts.deferred():
        running.run(experiments, folder, options)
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
) -> dict[str, Record]:
    """Train a job's models. Returns each one's card, by its folder."""
    options = Options(workers=workers, address=address, overwrite=overwrite, quiet=quiet)
    job_file = load(job, set, training=True)
    folder = open_folder(out)
    experiments = plan_training(job_file)
    with interrupts.deferred():
        return training.train(experiments, folder, options)


def open(run: Location, *others: Location) -> Run:
    """Open a run, finished or not, or several as one."""
    return Run(run, *others)


def check(job: JobLike, *, set: Overrides = None) -> list[Record]:
    """Validate a job of either sort and try its models, without running. Returns a row for each experiment."""
    job_file = load(job, set, training=None)
    experiments: Sequence[Experiment[Plan]]
    experiments = plan_run(job_file) if isinstance(job_file.points[0], RecursionJob) else plan_training(job_file)
    with blaming(job_file.title):
        try_here(experiments)

    measuring_seconds: dict[str, float] = defaultdict(float)
    for experiment in experiments:
        if isinstance(experiment.plan, Measurement):
            measuring_seconds[experiment.plan.follows] += experiment.plan.seconds or 0

    rows = []
    for experiment in experiments:
        plan = experiment.plan
        if isinstance(plan, Measurement):
            continue
        seconds = plan.seconds if isinstance(plan, RunPlan) else None
        core_seconds = None if seconds is None else math.ceil(seconds + measuring_seconds[experiment.id])
        rows.append(
            {"experiment": experiment.id, "name": plan.name, "inputs": plan.n_inputs, "core_seconds": core_seconds}
        )
    return rows


def compare_backends(job: JobLike, *, set: Overrides = None) -> list[Record]:
    """Give a job's language models the same work on transformers and on vLLM, and say whether they agree."""
    job_file = load(job, set)
    workspace = Workspace(job_file.folder)
    rows = []
    with blaming(job_file.title):
        for point in job_file.points:
            assert isinstance(point, RecursionJob)
            findings = family(point.kind).compare_backends(point, workspace)
            rows += [{"name": point.name or point.kind, **finding} for finding in findings]
    return rows


def verify(
    run: Location,
    *,
    sample: int | None = 200,
    job: JobLike | None = None,
    set: Overrides = None,
    trust_code: bool = False,
    workers: int | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> verifying.Verified:
    """Replay a seeded sample of each experiment's inputs, or with None all, against what the run has stored.

    The run remembers its job. If the data or the model has moved, give the `job` and its `set` again.
    If that job has code, and was not run here, give the `job`, or allow its code with `trust_code`.
    """
    if sample is not None and sample < 1:
        raise JobError("--sample: give 1 or more.")
    if set and job is None:
        raise JobError("--set: it changes the job that --job names, so give that too.")
    options = Options(workers=workers, address=address, quiet=quiet)
    folder = open_folder(run)
    manifest = Manifest.need(folder)
    if job is None and not trust_code:
        trust.refuse_foreign_code(folder, manifest)
    experiments = replanned(manifest, None if job is None else load(job, set))
    with interrupts.deferred():
        return verifying.verify(experiments, folder, manifest, sample, options)


def trace(
    model: Any,
    inputs: Any,
    explainer: str | Mapping[str, Any] | None = None,
    *,
    labels: Any = None,
    truth: Any = None,
    background: Any = None,
    kind: str = DEFAULT_KIND,
    device: "str | torch.device | None" = None,
    set: Overrides = None,
    **settings: Any,
) -> Traced:
    """The recursion on a model and inputs in memory, in this process, with no Ray and no files.

    `explainer` is a name or a job's `explainer` block. `settings` are a job's other keys, such as
    `seed` and `max_steps`; nested ones go in `set`. `background` is like `inputs`, and stands for `data.background`.
    `truth` has a mask, a list of words or a list of columns for each input, or is a job's `verdict.truth` block.
    The caller's model, torch's settings and the global random states are left as they are.
    """
    if isinstance(truth, Mapping):
        set, truth = {**(set or {}), "verdict.truth": truth}, None
    block = {"name": explainer} if isinstance(explainer, str) else explainer
    held = {} if background is None else {"background": background}
    job = load_for_objects(kind, {"explainer": block, **settings}, set, held)
    assert isinstance(job, RecursionJob)
    if truth is not None and not family(job.kind).takes_truth:
        raise JobError(f"truth: the explanations of a `{job.kind}` job are not held against one. Leave it out.")

    from fpray.models.device import borrowed_process

    with borrowed_process():
        plan = family(job.kind).plan_objects(job, model, inputs, labels, **held)
        manifest, tables = trace_here(with_stages(job, Experiment(plan), Workspace(held_truth=truth)), device)
    return Traced(manifest, tables)
