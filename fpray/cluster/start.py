"""Join the cluster that is there, or start one that never reaches beyond this machine.

Ray is imported only inside the functions, as it is slow to import and reads some of its settings as it is imported.
"""

import logging
import os
import secrets
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil

from fpray.core.errors import JobError, RunError

WORKER_BYTES = 1500 << 20
"""The memory that a worker needs, apart from a large model."""
TOKEN_BYTES = 32
QUIET_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://none",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
"""With these, Ray sends no usage reports, and builds no second environment under `uv run`."""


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

        if embedded:
            stack.enter_context(_closed_to_the_outside())
        # Standard output is for results, and the scheduler deals with the deaths of workers.
        stack.enter_context(ray_internals.deaths_unprinted())
        if threading.current_thread() is threading.main_thread():
            # Ray installs a handler of its own, and leaves it behind.
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.callback(ray.shutdown)
        _init(address, cpus)
        yield embedded


def _init(address: str | None, cpus: int | None) -> None:
    import ray

    try:
        with warnings.catch_warnings(action="ignore"):
            if address:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            else:
                ray.init(
                    "local",
                    num_cpus=cpus or _affordable_cores(),
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        goal = f"reached at {address}" if address else "started"
        raise RunError(f"Ray could not be {goal}: {error}") from error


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
