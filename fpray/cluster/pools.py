"""Where a shard runs: in one of Ray's tasks, or on a pool of actors for models that are too costly to load again."""

from collections.abc import Collection
from typing import NamedTuple, Protocol, TypeAlias, cast

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayActorError, RayError, RayTaskError

from fpray.cluster.capacity import ResourceRequest
from fpray.cluster.shards import Shard
from fpray.cluster.worker import TaskContext, TaskOutput, Worker, run_task
from fpray.core.errors import RunError

MAX_FAILED_STARTS = 5
"""When this many actors in a row die as they start, the run stops."""
TaskRef: TypeAlias = "ray.ObjectRef[TaskOutput]"


class WorkerPool(Protocol):
    """The workers, as the scheduler sees them."""

    def make_room(self, request: ResourceRequest, max_workers: int, backlog: int) -> bool:
        """Grow to at most `max_workers`, for `backlog` waiting shards. Returns whether a shard can start at once."""

    def submit(self, shard: Shard, context: TaskContext) -> TaskRef:
        """Start a shard, for which there must be room."""

    def finished(self, task: TaskRef, error: RayError | None) -> None:
        """Take back the worker of a task that has ended, with or without an error."""

    def release_idle(self) -> None:
        """Give up the workers that have no shard, so that they hold no node."""

    def shut_down(self) -> None:
        """End all workers, busy or not."""


class TaskPool:
    """One task for each shard. Ray reuses its worker processes, and each of them keeps its model."""

    def __init__(self) -> None:
        # For GPU tasks Ray's default is one call a process, which would load the model for every shard.
        self.function = ray.remote(max_calls=0, max_retries=0)(run_task)
        self.running: set[TaskRef] = set()

    def make_room(self, request: ResourceRequest, max_workers: int, backlog: int) -> bool:
        return len(self.running) < max_workers

    def submit(self, shard: Shard, context: TaskContext) -> TaskRef:
        function = self.function.options(**shard.active.request._asdict())
        task = function.remote(context, *shard.arguments)
        self.running.add(task)
        return task

    def finished(self, task: TaskRef, error: RayError | None) -> None:
        self.running.remove(task)

    def release_idle(self) -> None:
        """A task that has ended holds nothing."""

    def shut_down(self) -> None:
        for task in self.running:
            ray.cancel(task, force=True)


class PooledActor(NamedTuple):
    """An actor, and what it has reserved."""

    handle: ActorHandle[Worker]
    request: ResourceRequest


class ActorPool:
    """Actors that hold the model. One gets a shard only once it is up, so no shard waits for a node that never comes.

    Ray's own `ActorPool` won't do, as it drops the queued work when its last actor dies.
    """

    def __init__(self) -> None:
        self.starting: dict[ray.ObjectRef[None], PooledActor] = {}
        """By the object ref of their `ready` call."""
        self.idle: list[PooledActor] = []
        self.busy: dict[TaskRef, PooledActor] = {}
        self.failed_starts = 0

    def make_room(self, request: ResourceRequest, max_workers: int, backlog: int) -> bool:
        self._collect_started()
        if any(actor.request != request for actor in self._spare()):
            self.release_idle()
        wanted = min(backlog, max_workers - len(self.busy))
        for _ in range(wanted - len(self._spare())):
            self._start_actor(request)
        return bool(self.idle)

    def submit(self, shard: Shard, context: TaskContext) -> TaskRef:
        actor = self.idle.pop()
        task: TaskRef = actor.handle.run.remote(context, *shard.arguments)
        self.busy[task] = actor
        return task

    def finished(self, task: TaskRef, error: RayError | None) -> None:
        actor = self.busy.pop(task)
        # An actor outlives an exception in its method. After any other error it is dead, or out of reach.
        if error is None or isinstance(error, RayTaskError):
            self.idle.append(actor)
        else:
            ray.kill(actor.handle)

    def release_idle(self) -> None:
        _kill(self._spare())
        self.idle.clear()
        self.starting.clear()

    def shut_down(self) -> None:
        self.release_idle()
        _kill(self.busy.values())

    def _spare(self) -> list[PooledActor]:
        return [*self.idle, *self.starting.values()]

    def _start_actor(self, request: ResourceRequest) -> None:
        actor_class = ray.remote(Worker).options(**request._asdict())
        handle = cast(ActorHandle[Worker], actor_class.remote())
        self.starting[handle.ready.remote()] = PooledActor(handle, request)

    def _collect_started(self) -> None:
        """Count the actors that have come up as idle, and forget those that died on the way."""
        if not self.starting:
            return
        answers, _ = ray.wait(list(self.starting), num_returns=len(self.starting), timeout=0)
        for answer in answers:
            actor = self.starting.pop(answer)
            try:
                ray.get(answer)
            except RayActorError:
                self.failed_starts += 1
            else:
                self.failed_starts = 0
                self.idle.append(actor)
            if self.failed_starts >= MAX_FAILED_STARTS:
                raise RunError(
                    f"{MAX_FAILED_STARTS} workers in a row died as they started. Is fpray installed on every node?"
                )


def _kill(actors: Collection[PooledActor]) -> None:
    for actor in actors:
        ray.kill(actor.handle)
