"""Join the cluster that is there, or start one that never reaches beyond this machine."""

import logging
import os
import secrets
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import psutil

from fpray.core.errors import JobError, RunError

WORKER_BYTES = 1500 << 20
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://none",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


@contextmanager
def connected(address: str | None, cpus: int | None) -> Iterator[bool]:
    """Ray for the length of the block, and whether it is embedded. `cpus` is for an embedded one."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield False
        return
    address = address or os.environ.get("RAY_ADDRESS")
    if address and "://" in address:
        raise JobError(
            f"--address: give `auto` or HOST:6379, on one of the cluster's nodes. For {address}, use `ray job submit`."
        )
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, QUIET))
        if not address:
            stack.enter_context(_closed())
        import ray

        # Ray prints each worker's death to standard output, which is for results. The scheduler deals with them.
        stack.enter_context(patch("ray._private.worker.print_to_stdstream", lambda *args, **kwargs: None))
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.callback(ray.shutdown)
        own: Any = {} if address else {"num_cpus": cpus or affordable_cores(), "include_dashboard": False}
        try:
            with warnings.catch_warnings(action="ignore"):
                ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **own)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise RunError(f"Ray could not be {f'reached at {address}' if address else 'started'}: {error}") from error
        yield not address


@contextmanager
def _closed() -> Iterator[None]:
    """Keep a Ray that starts within this block on loopback, and to ourselves."""
    # Without the first, Ray finds its address by routing to a public one, and listens on every interface.
    environment = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    with (
        patch.dict(os.environ, environment),
        # This process read the variable when it imported Ray.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # The API server asks cloud metadata addresses who it is, and no setting stops that.
        patch("ray._private.node.Node.start_api_server", lambda *args, **kwargs: None),
    ):
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            yield
        finally:
            AuthenticationTokenLoader.instance().reset_cache()


def affordable_cores() -> int:
    """The cores that this process may use, as far as the memory allows a worker on each."""
    from ray._private.utils import get_num_cpus

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else sys.maxsize
    return max(1, min(int(get_num_cpus()), allowed, psutil.virtual_memory().available // WORKER_BYTES))
