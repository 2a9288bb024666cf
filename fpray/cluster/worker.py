"""What runs in Ray's processes: a reader beside the driver, and work on a shard anywhere."""

import faulthandler
import gc
import os
import pickle
import platform
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

import numpy as np
import ray
from numpy.typing import NDArray

from fpray.core.errors import JobError, RunError, describe
from fpray.core.uris import PATIENCE_SECONDS, patiently
from fpray.core.work import InputRow, Reader, beside_driver, progress

LIBRARIES = (
    "fpray",
    "torch",
    "numpy",
    "pillow",
    "scikit-image",
    "captum",
    "shap",
    "lime",
    "transformers",
    "timm",
    "scikit-learn",
    "vllm",
    "ray",
)
SET_UP_SECONDS = 2 * 3600
HUNG = "the input hung its worker"
Parcel = NDArray[np.uint8]
"""Pickled bytes. Ray hands an array over without a copy, so a worker that has it cached pays nothing."""


def pack(value: Any) -> Any:
    try:
        return ray.put(np.frombuffer(ray.cloudpickle.dumps(value), np.uint8))
    except (TypeError, pickle.PicklingError, RuntimeError) as error:
        raise JobError(f"model.source: the model can't be sent to the workers: {error}") from error


class Shards:
    """An actor that cuts sources into shards. It opens one at a time, and keeps its place in it."""

    def __init__(self) -> None:
        self.key = ""
        self.reader: Reader
        self.notes: dict[Hashable, str] = {}

    def read(self, key: str, parcel: Parcel, ids: range) -> list[InputRow]:
        def attempt() -> list[InputRow]:
            fresh, self.key = key != self.key, ""  # After a failure, the source is opened anew.
            self.reader = pickle.loads(parcel.data) if fresh else self.reader
            try:
                rows = self.reader.read(ids)
            except JobError as error:
                raise error.__cause__ if isinstance(error.__cause__, OSError) else error from None
            self.key = key
            return rows

        # The driver has read all of it once, so a failure now is the store's, and may pass.
        return patiently(attempt, "The data", PATIENCE_SECONDS)

    def note(self, subject: Hashable, remark: str) -> None:
        """How a worker tells the driver what it can't return: that it has begun, or why it is about to die."""
        self.notes[subject] = remark

    def take_note(self, subject: Hashable) -> str | None:
        return self.notes.pop(subject, None)

    def fetch(self, read: Callable[[], bytes]) -> bytes:
        """Some bytes from the driver's disk."""
        return read()


class Order(NamedTuple):
    key: str
    model_key: str
    threads: int
    report: Callable[[float], None] | None = None
    reader: Any = None
    timeout: float | None = None


class Bench:
    """A process's model, and the work set up on it. Both last until other work needs their room."""

    def __init__(self) -> None:
        self.key = self.model_key = ""
        self.model: Any = None
        self.process: Any = None

    def run(self, order: Order, load: Parcel, start: Parcel, rows: list[InputRow]) -> tuple[Any, dict[str, Any]]:
        import torch

        torch.set_num_threads(order.threads)
        beside_driver.set(lambda read: ray.get(order.reader.fetch.remote(read)))
        device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        if order.key != self.key:
            order.reader.note.remote("begun", "yes")
            with _watchdog(order, None, SET_UP_SECONDS):
                self._prepare(order, load, start, device)
        if order.report:
            progress.set(order.report)
        if not rows:
            return None, provenance(device)
        with _watchdog(order, rows[0].id, order.timeout):
            return self.process(rows), provenance(device)

    def _prepare(self, order: Order, load: Parcel, start: Parcel, device: str) -> None:
        if order.model_key + device != self.model_key:
            self.key = self.model_key = ""
            self.model = self.process = None
            gc.collect()
            self.model, self.model_key = _set_up(load, device), order.model_key + device
        self.key, self.process = "", None
        self.process, self.key = _set_up(start, self.model), order.key


@contextmanager
def _watchdog(order: Order, first: int | None, seconds: float | None) -> Iterator[None]:
    """End the process if the block hangs or spoils its GPU. To the scheduler that is a crash with a note."""

    def give_up(why: str) -> None:
        ray.get(order.reader.note.remote((order.key, first), why))
        os._exit(1)

    timer = threading.Timer(seconds or 0, give_up, [f"{HUNG} for {seconds or 0:.0f} s"])
    if seconds:
        timer.start()
        # For a hang that holds the interpreter's lock, which the timer needs.
        faulthandler.dump_traceback_later(seconds + 30, exit=True, file=2)
    try:
        yield
    except RuntimeError as error:
        # Every later call in this process would fail too, and good inputs take the blame.
        if "CUDA error" in str(error):
            give_up(describe(error))
        raise
    finally:
        timer.cancel()
        faulthandler.cancel_dump_traceback_later()


def _set_up(parcel: Parcel, argument: Any) -> Any:
    try:
        return pickle.loads(parcel.data)(argument)
    except (JobError, RunError):
        raise
    except Exception as error:
        # No input has been touched yet, so none must take the blame.
        raise RunError(f"A worker could not set up: {describe(error)}") from error


BENCH = Bench()


def run_task(order: Order, load: Parcel, start: Parcel, rows: list[InputRow]) -> tuple[Any, dict[str, Any]]:
    # Ray pickles a task with the globals that it names, which would give it a bench of its own.
    from fpray.cluster import worker

    return worker.BENCH.run(order, load, start, rows)


@cache
def provenance(device: str) -> dict[str, Any]:
    import torch

    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        try:
            versions[library] = version(library)
        except PackageNotFoundError:
            continue
    return {"device": torch.cuda.get_device_name() if device == "cuda" else device, "versions": versions}
