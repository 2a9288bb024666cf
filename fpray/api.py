"""fpray from Python. The commands are thin shells around these functions."""

from collections.abc import Mapping
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from fpray.errors import JobError
from fpray.families.base import RecursionJob
from fpray.job import file as job_file
from fpray.job.experiment import Experiment, plan
from fpray.job.file import JobLike
from fpray.job.sweep import expand
from fpray.job.validate import validate
from fpray.runner import run as running
from fpray.runner import train as training
from fpray.runner.tabulate import Tabulator
from fpray.store import views
from fpray.store.folder import Folder
from fpray.store.manifest import Commit, Manifest

Location = str | PathLike[str]
Overrides = Mapping[str, Any] | None


class Results:
    """The views `experiments`, `traces`, `steps` and `controls`."""

    def __init__(self, manifest: Manifest, tables: dict[str, Any]) -> None:
        self.manifest = manifest
        self.connection = views.connect(manifest, tables)

    def sql(self, query: str | Path, params: Any = None) -> views.Relation:
        """A DuckDB relation from SQL text, a .sql file, or a name such as `summary`."""
        return self.connection.sql(views.query_text(query), params=params)


class Run(Results):
    """A run folder, as it stood when it was opened."""

    def __init__(self, location: Location) -> None:
        self.folder = Folder(location)
        manifest = Manifest.need(self.folder)
        super().__init__(manifest, views.committed(self.folder, manifest))

    def __repr__(self) -> str:
        return f"<Run {self.folder}: {', '.join(entry.name for entry in self.manifest.experiments.values())}>"

    @property
    def finished(self) -> bool:
        return not any(map(self.manifest.missing, self.manifest.experiments))

    def status(self) -> list[dict[str, Any]]:
        """How far each experiment has come."""
        state = "CASE WHEN done = inputs THEN 'finished' WHEN done > 0 THEN 'unfinished' ELSE 'not started' END"
        query = f"SELECT experiment, name, {state} AS state, inputs, done, errors FROM experiments ORDER BY position"
        return self.sql(query).to_arrow_table().to_pylist()

    def damaged(self) -> list[str]:
        """The parts whose bytes are not those that were committed. This reads them all."""
        return self.manifest.damaged(self.folder)


class Traced(Results):
    """What `trace` returns. `traces` and `steps` are Arrow tables."""

    def __init__(self, manifest: Manifest, tables: dict[str, pa.Table]) -> None:
        super().__init__(manifest, tables)
        self.traces, self.steps = tables["traces"], tables["steps"]


def open(run: Location) -> Run:
    """Open a run, finished or not."""
    return Run(run)


def check(job: JobLike, *, set: Overrides = None) -> list[dict[str, Any]]:
    """Validate a job of either sort and try its models, without running. Returns its experiments."""
    loaded = job_file.load(job, set, training=None)
    experiments, load = plan(loaded), lru_cache(maxsize=1)(lambda digest: loads[digest](_device(None)))
    loads = {experiment.plan.digests["model"]: experiment.plan.load for experiment in experiments}
    with job_file.blaming(loaded.title):
        for planned in (experiment.plan for experiment in experiments if experiment.plan.untried):
            planned.start(load(planned.digests["model"]))
    return [{"experiment": e.id, "name": e.name, "inputs": e.plan.n_inputs} for e in experiments]


def run(
    job: JobLike,
    out: Location,
    *,
    set: Overrides = None,
    workers: int | None = None,
    address: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Run:
    """Run a job, given as a file or a mapping, or resume it. `set` holds overrides by dotted key."""
    options = running.Options(workers, address, overwrite, quiet)
    loaded, folder = job_file.load(job, set), running.run_folder(out)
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
    loaded, folder = job_file.load(job, set, training=True), Folder(out)
    return training.train(plan(loaded), folder, options)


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
