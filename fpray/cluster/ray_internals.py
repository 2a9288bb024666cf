"""All that fpray uses of Ray's private parts. Ray's version is bounded for their sake.

Importing this module imports Ray. `tests/cluster/test_ray_internals.py` fails when Ray moves one of these parts.
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from ray._private import ray_constants, worker
from ray._private.node import Node
from ray._private.utils import get_num_cpus
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.exceptions import RayError
from ray.job_config import JobConfig
from ray.util.queue import Queue

from fpray.core.swapping import swapped

NODE_DEATH_WORDS = ("node has died", "node was terminated")
STATUS_TIMEOUT_SECONDS = 30


def usable_cpus() -> int:
    """The cores that Ray would claim, which heeds a container's quota."""
    return int(get_num_cpus())


def deaths_unprinted() -> AbstractContextManager[None]:
    """Within the block, Ray doesn't print the death of each worker to standard output."""
    return swapped(worker, "print_to_stdstream", _do_nothing)


def loopback_address() -> AbstractContextManager[None]:
    """Within the block, this process takes loopback for its node's address.

    There is an environment variable for that, but this process has read it already, when it imported Ray.
    """
    return swapped(ray_constants, "ENABLE_RAY_CLUSTER", False)


def no_api_server() -> AbstractContextManager[None]:
    """Within the block, a head starts without its API server.

    That server asks cloud metadata addresses who it is, and no setting stops it.
    """
    return swapped(Node, "start_api_server", _do_nothing)


def only_the_drivers_import_path() -> AbstractContextManager[None]:
    """The workers of a job that starts within the block import from the working directory only if the driver does.

    Ray puts it first on their path, so a `torch.py` in a folder from somebody else would run in each of them.
    """
    serialize = JobConfig._serialize

    def serialize_without_other_folders(config: JobConfig) -> object:
        own_path = {Path(entry).resolve() for entry in sys.path}
        config._py_driver_sys_path = [
            entry for entry in config._py_driver_sys_path if Path(entry).resolve() in own_path
        ]
        return serialize(config)

    return swapped(JobConfig, "_serialize", serialize_without_other_folders)


@contextmanager
def token_reloaded() -> Iterator[None]:
    """Ray reads its authentication token once. This makes it read anew within the block, and again after it."""
    AuthenticationTokenLoader.instance().reset_cache()
    try:
        yield
    finally:
        AuthenticationTokenLoader.instance().reset_cache()


def put_without_waiting(queue: Queue, item: object) -> None:
    """The queue's own `put_nowait` waits for its actor to answer, which would hold up the worker."""
    queue.actor.put_nowait.remote(item)  # type: ignore[attr-defined]


def died_with_its_node(error: RayError) -> bool:
    """Ray raises the same type whether an actor's process ended or its whole node. Only the wording differs."""
    return any(words in str(error) for words in NODE_DEATH_WORDS)


def autoscalers_state() -> Any:
    """What the autoscaler has last reported: its `AutoscalingState`, which is empty if there is no autoscaler."""
    reply = GetClusterStatusReply()
    reply.ParseFromString(
        worker.global_worker.node.get_gcs_client().get_cluster_status(timeout_s=STATUS_TIMEOUT_SECONDS)
    )
    return reply.autoscaling_state


def autoscalers_log() -> Path:
    """Where it is, if this machine is the head."""
    return Path(worker.global_worker.node.get_logs_dir_path(), ray_constants.MONITOR_LOG_FILE_NAME)


def _do_nothing(*arguments: object, **options: object) -> None:
    pass
