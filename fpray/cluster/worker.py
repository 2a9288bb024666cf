"""What runs in Ray's worker processes: loading a model, setting up on it, and processing shards."""

import faulthandler
import gc
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import ray
from ray.actor import ActorHandle

from fpray.cluster.pickling import Pickled, unpickle
from fpray.cluster.provenance import provenance
from fpray.cluster.reader import ReaderActor
from fpray.cluster.reading import OpenSource, Unread
from fpray.cluster.retry import Fault, Incident
from fpray.core.errors import JobError, RunError, describe
from fpray.core.gpus import working_gpu
from fpray.core.work import InputRow, Record, beside_driver, progress

SET_UP_SECONDS = 2 * 3600
"""The timeout for loading a model and setting up on it, downloads included."""
BACKSTOP_SECONDS = 30
"""How long after a timeout the process is ended by force, and without a note."""
STDERR = 2
CUDA_ERROR = "CUDA error"
"""What torch says in all such errors, which have no one type."""


class TaskContext(NamedTuple):
    """What a task is told, apart from its program and its rows."""

    work_key: str
    model_key: str
    threads: int
    reader: ActorHandle[ReaderActor]
    timeout: float | None = None
    report_progress: Callable[[float], None] | None = None


class TaskOutput(NamedTuple):
    """What a task returns."""

    result: Any
    """Whatever the program returned, or None for a shard without rows."""
    ran_on: Record


class Worker:
    """A process's model, and the work that is set up on it. Both last until other work needs their room."""

    def __init__(self) -> None:
        self.model: Any = None
        self.loaded: tuple[str, str] | None = None
        """The model's key, and its device."""
        self.process: Callable[[list[InputRow]], Any] | None = None
        self.work_key: str | None = None
        """The work that `process` belongs to."""
        self.source = OpenSource()

    def ready(self) -> None:
        """Does nothing. As an actor's method, its return shows that the actor is up."""

    def run(
        self,
        context: TaskContext,
        load: Pickled,
        start: Pickled,
        rows: list[InputRow] | Unread,
        source: Pickled | None = None,
    ) -> TaskOutput:
        """Process one shard. `load` and `start` are those of the work's `Program`. Unread rows are in `source`."""
        import torch

        torch.set_num_threads(context.threads)
        beside_driver.set(partial(_fetch, context.reader))
        device = _given_gpu() if ray.get_gpu_ids() else "cpu"
        if context.work_key != self.work_key:
            context.reader.mark_begun.remote()
            with _watchdog(context, None, SET_UP_SECONDS):
                self._load_model(context.model_key, load, device)
                self._start_work(context.work_key, start)
        if context.report_progress:
            progress.set(context.report_progress)
        if isinstance(rows, Unread):
            assert source is not None
            with _watchdog(context, None, SET_UP_SECONDS):
                rows = self.source.read_on_worker(context.work_key, source, rows)
        if not rows:
            return TaskOutput(None, provenance(device))

        assert self.process is not None
        with _watchdog(context, rows[0].id, context.timeout):
            return TaskOutput(self.process(rows), provenance(device))

    def _load_model(self, model_key: str, load: Pickled, device: str) -> None:
        if self.loaded == (model_key, device):
            return
        # The old model goes first, as there may be no room for two.
        self._drop_work()
        self.loaded = None
        self.model = None
        gc.unfreeze()
        gc.collect()
        self.model = _set_up(load, device)
        # A shard's many rows set off full collections, each of which would walk all of torch and transformers.
        gc.freeze()
        self.loaded = (model_key, device)

    def _start_work(self, work_key: str, start: Pickled) -> None:
        self._drop_work()
        self.process = _set_up(start, self.model)
        self.work_key = work_key

    def _drop_work(self) -> None:
        self.work_key = None
        self.process = None


def run_task(context: TaskContext, *arguments: Any) -> TaskOutput:
    """`Worker.run` as a task, on the worker of whichever process Ray chooses."""
    return _worker_of_this_process().run(context, *arguments)


@cache
def _worker_of_this_process() -> Worker:
    # Not a global: Ray pickles a task with the globals that it names, which would give it a worker of its own.
    return Worker()


@cache
def _given_gpu() -> str:
    """The work must not go on without it, on one thread of a CPU, while the GPU is paid for."""
    try:
        return working_gpu()
    except RunError as error:
        raise RunError(
            f"A worker on {socket.gethostname()} was given a GPU, and can't use it: {error} "
            "To work on CPUs, set `resources.gpus: 0`."
        ) from None


def _fetch(reader: ActorHandle[ReaderActor], read: Callable[[], bytes]) -> bytes:
    content: ray.ObjectRef[bytes] = reader.fetch.remote(read)
    return ray.get(content)


def _set_up(function: Pickled, argument: object) -> Any:
    try:
        return unpickle(function)(argument)
    except (JobError, RunError):
        raise
    except Exception as error:
        # No input has been touched yet, so none must take the blame.
        raise RunError(f"A worker could not set up: {describe(error)}") from error


@contextmanager
def _watchdog(context: TaskContext, first_id: int | None, seconds: float | None) -> Iterator[None]:
    """End the process if the block hangs or spoils its GPU. To the scheduler that is a crash with a note.

    `first_id` is that of the shard's first input, or None while the worker sets up.
    """

    def give_up(incident: Incident) -> None:
        if first_id is None:
            incident = Incident(Fault.SET_UP, "A worker hung or failed as it set up.")
        ray.get(context.reader.leave_note.remote(context.work_key, first_id, incident))
        os._exit(1)

    with _on_timeout(seconds, give_up):
        try:
            yield
        except RuntimeError as error:
            # Every later call in this process would fail too, and good inputs would take the blame.
            if CUDA_ERROR in str(error):
                give_up(Incident(Fault.CRASHED, describe(error)))
            raise


@contextmanager
def _on_timeout(seconds: float | None, give_up: Callable[[Incident], None]) -> Iterator[None]:
    """Call `give_up`, from another thread, if the block takes longer than this."""
    if not seconds:
        yield
        return
    hang = Incident(Fault.HUNG, f"the input hung its worker for {seconds:.0f} s")
    timer = threading.Timer(seconds, give_up, [hang])
    timer.start()
    # For a hang that holds the interpreter's lock, which the timer needs.
    faulthandler.dump_traceback_later(seconds + BACKSTOP_SECONDS, exit=True, file=STDERR)
    try:
        yield
    finally:
        timer.cancel()
        faulthandler.cancel_dump_traceback_later()
