"""Join the cluster that is there, or start one that never reaches beyond this machine.

Ray is imported only inside the functions, as it is slow to import and reads some of its settings as it is imported.
"""

import inspect
import logging
import os
import secrets
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

import psutil

from fpray.cluster.embedded import RayProcesses, short_path_to
from fpray.cluster.sentinel import standing_by
from fpray.core.errors import JobError, RunError
from fpray.core.interrupts import stop_if_pressed

WORKER_BYTES = 1500 << 20
"""The memory that a worker needs, apart from a large model."""
TOKEN_BYTES = 32
QUIET_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://none",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
"""With these, Ray sends no usage reports, and builds no second environment under `uv run`."""
HOW_TO_GO_ON = "What was finished is kept: give the same command again."
USUAL_CAUSE = "The usual cause is a lack of memory, for which fewer --workers help."
LAST_WORDS = (
    "fpray: Ray has died, as its raylet or gcs_server ended, and has ended this process; or this process was killed. "
    f"{USUAL_CAUSE} {HOW_TO_GO_ON}"
)

_own_processes: ContextVar[RayProcesses | None] = ContextVar("own_processes", default=None)
"""Those of the embedded Ray, while there is one."""


@contextmanager
def connected(address: str | None, cpus: int | None) -> Iterator[bool]:
    """Be connected to Ray for the length of the block. Gives whether it is embedded, which is to say started here.

    A connection that this process has already is used, and left open. `cpus` is the size of an embedded Ray.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield False
        return
    address = address or os.environ.get("RAY_ADDRESS")
    if address and "://" in address:
        raise JobError(
            f"--address: give `auto` or HOST:6379, on one of the cluster's nodes. For {address}, use `ray job submit`."
        )
    embedded = not address

    with ExitStack() as stack:
        stack.enter_context(_environment(QUIET_ENVIRONMENT))
        import ray

        from fpray.cluster import ray_internals

        stop_if_pressed()
        if embedded:
            stack.enter_context(_closed_to_the_outside())
            stack.enter_context(_room_for_sockets())
        # Standard output is for results, and the scheduler deals with the deaths of workers.
        stack.enter_context(ray_internals.deaths_unprinted())
        if embedded:
            stack.enter_context(_started(cpus))
        else:
            stack.enter_context(standing_by(LAST_WORDS, []))
            stack.callback(ray.shutdown)
            _init(address, cpus)
        stop_if_pressed()
        try:
            yield embedded
        except ray.exceptions.RayError as error:
            # The scheduler deals with the errors of the work. Any that comes this far is Ray's own.
            stop_if_dead()
            raise RunError(f"Ray has failed: {error} {HOW_TO_GO_ON}") from error


def stop_if_dead() -> None:
    """Raise if the embedded Ray has lost a process that it can't do without."""
    processes = _own_processes.get()
    if processes and (dead := processes.dead()):
        raise RunError(
            f"Ray has died, as its {' and '.join(dead)} ended. {USUAL_CAUSE} "
            f"Its logs are in {_temporary_folder().resolve() / 'ray'}. {HOW_TO_GO_ON}"
        )


@contextmanager
def _started(cpus: int | None) -> Iterator[None]:
    """A Ray of our own, of which no process outlasts the block."""
    import ray

    processes = RayProcesses(Path(inspect.getfile(ray)).parent)
    with ExitStack() as ending:  # Its steps run from the last to the first, each whatever became of the others.
        ending.callback(_own_processes.reset, _own_processes.set(processes))
        ending.callback(processes.kill)
        until_shut_down = ending.enter_context(ExitStack())
        ending.callback(ray.shutdown)
        ending.callback(processes.note_descendants)
        with processes.starting():
            _init(None, cpus)
        until_shut_down.enter_context(standing_by(LAST_WORDS, processes.known))
        yield


def _init(address: str | None, cpus: int | None) -> None:
    import ray

    from fpray.cluster import ray_internals

    try:
        with warnings.catch_warnings(action="ignore"), ray_internals.only_the_drivers_import_path(), _own_sigterm():
            if address:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            else:
                ray.init(
                    "local",
                    num_cpus=cpus or _affordable_cores(),
                    num_gpus=0 if sys.platform == "darwin" else None,  # Ray counts Apple's, which have no float64.
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        goal = f"reached at {address}" if address else "started"
        raise RunError(f"Ray could not be {goal}: {error}") from error


@contextmanager
def _own_sigterm() -> Iterator[None]:
    """Ray installs a handler that aborts the process, and leaves it behind."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _closed_to_the_outside() -> Iterator[None]:
    """A Ray that starts within this block stays on loopback, and admits only those who have its fresh token."""
    from fpray.cluster import ray_internals

    variables = {
        # Without this, Ray finds its address by routing to a public one, and listens on every interface.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(TOKEN_BYTES),
    }
    with (
        _environment(variables),
        ray_internals.loopback_address(),
        ray_internals.no_api_server(),
        ray_internals.token_reloaded(),
    ):
        yield


@contextmanager
def _room_for_sockets() -> Iterator[None]:
    """A Ray that starts within this block can make its sockets, however long the temporary folder's path is."""
    folder = _temporary_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(f"Ray can't have {folder} as its temporary folder: {error.strerror}. Set RAY_TMPDIR.") from error
    with short_path_to(folder) as path, _environment({"RAY_TMPDIR": str(path)}):
        yield


def _temporary_folder() -> Path:
    return Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()).absolute()


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Set these for the block. After it the whole environment is as before, without what Ray has added to it."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _affordable_cores() -> int:
    """The cores that this process may use, as far as the memory allows a worker on each."""
    from fpray.cluster import ray_internals

    cores = ray_internals.usable_cpus()
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    workers_in_memory = psutil.virtual_memory().available // WORKER_BYTES
    return max(1, min(cores, workers_in_memory))
