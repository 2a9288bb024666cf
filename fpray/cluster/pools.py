"""Who works on a shard: Ray's tasks, or a pool of actors for models that are too costly to load again."""

from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from fpray.cluster.worker import Bench, run_task
from fpray.core.errors import RunError

FALSE_STARTS = 5


class Needs(NamedTuple):
    num_cpus: int
    num_gpus: float
    memory: int = 0


class Crew(Protocol):
    def has_room(self, needs: Needs, most: int, backlog: int) -> bool:
        """Can a shard start now? The crew may grow to `most` workers, for `backlog` waiting shards."""

    def start(self, needs: Needs, *arguments: Any) -> Any:
        """Call `Bench.run` somewhere."""

    def finish(self, reference: Any, error: RayError | None) -> None: ...

    def release(self, busy_too: bool = False) -> None:
        """Give up whatever is idle."""


class Tasks:
    def __init__(self) -> None:
        # For GPU tasks Ray's default is one call a process, which would load the model for every shard.
        self.task = ray.remote(max_calls=0, max_retries=0)(run_task)
        self.running: set[Any] = set()

    def has_room(self, needs: Needs, most: int, backlog: int) -> bool:
        return len(self.running) < most

    def start(self, needs: Needs, *arguments: Any) -> Any:
        self.running.add(reference := self.task.options(**needs._asdict()).remote(*arguments))
        return reference

    def finish(self, reference: Any, error: RayError | None) -> None:
        self.running.remove(reference)

    def release(self, busy_too: bool = False) -> None:
        for reference in self.running if busy_too else ():
            ray.cancel(reference, force=True)


class Member(NamedTuple):
    actor: Any
    needs: Needs


class Pool:
    """An actor gets a shard only once it is up, so none is stuck behind a node that never comes."""

    def __init__(self) -> None:
        self.starting: dict[Any, Member] = {}
        self.idle: list[Member] = []
        self.busy: dict[Any, Member] = {}
        self.false_starts = 0

    def has_room(self, needs: Needs, most: int, backlog: int) -> bool:
        self._welcome()
        if any(member.needs != needs for member in (*self.idle, *self.starting.values())):
            self.release()
        while len(self.starting) + len(self.idle) < min(backlog, most - len(self.busy)):
            actor: Any = ray.remote(Bench).options(**needs._asdict()).remote()
            self.starting[actor.__ray_ready__.remote()] = Member(actor, needs)
        return bool(self.idle)

    def _welcome(self) -> None:
        for greeting in (
            ray.wait(list(self.starting), num_returns=len(self.starting), timeout=0)[0] if self.starting else ()
        ):
            member = self.starting.pop(greeting)
            self.false_starts += 1
            with suppress(RayActorError):
                ray.get(greeting)
                self.idle.append(member)
                self.false_starts = 0
            if self.false_starts >= FALSE_STARTS:
                raise RunError(
                    f"{FALSE_STARTS} workers in a row died as they started. Is fpray installed on every node?"
                )

    def start(self, needs: Needs, *arguments: Any) -> Any:
        member = self.idle.pop()
        self.busy[reference := member.actor.run.remote(*arguments)] = member
        return reference

    def finish(self, reference: Any, error: RayError | None) -> None:
        member = self.busy.pop(reference)
        if error is None or isinstance(error, RayTaskError):
            self.idle.append(member)
        else:
            ray.kill(member.actor)

    def release(self, busy_too: bool = False) -> None:
        for member in (*self.idle, *self.starting.values(), *(self.busy.values() if busy_too else ())):
            ray.kill(member.actor)
        self.idle, self.starting = [], {}
