"""Keep the workers busy with shards, report what comes back, and carry out the retry policy's decisions."""

import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError, RayTaskError
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fpray.cluster import ray_internals
from fpray.cluster.autoscaler import AutoscalerWatch
from fpray.cluster.capacity import ResourceRequest, alive_nodes, room_for
from fpray.cluster.diagnosis import cause_of, diagnose
from fpray.cluster.events import Done, Failed, Notice, Progress
from fpray.cluster.pools import ActorPool, TaskPool, TaskRef, WorkerPool
from fpray.cluster.reader import ReaderActor
from fpray.cluster.reading import CannotRead
from fpray.cluster.retry import MAX_ATTEMPTS, Blame, Defer, Incident, Retry, RetryPolicy, Stop
from fpray.cluster.shards import ActiveWork, Shard, ShardQueue
from fpray.cluster.start import stop_if_dead
from fpray.cluster.waiting import ResourceWait
from fpray.cluster.worker import TaskContext
from fpray.core.errors import RunError
from fpray.core.interrupts import stop_if_pressed
from fpray.core.work import Work

SPARE_SHARDS = 2
"""The shards that are read ahead, beyond one for each that is running."""
OVERBOOKING = 2
"""On a cluster, this many times the workers that there is room for are asked for, and one more."""
WITHOUT_LIMIT = -1
TASK_WAIT_SECONDS = 0.2
IDLE_SECONDS = 0.05
RECOUNT_SECONDS = 1
"""How often the cluster's nodes are counted."""


class RunningShard(NamedTuple):
    """A shard that has been handed to Ray, and when."""

    shard: Shard
    submitted_at: float


class Scheduler:
    """Runs units of work on the Ray that this process is connected to, on at most `workers` workers at a time."""

    def __init__(self, workers: int | None, embedded: bool) -> None:
        self.workers = workers
        self.embedded = embedded
        # A cluster can outlive a run, and its workers must not take an earlier run's model for this one's.
        self.key_prefix = uuid.uuid4().hex
        self.reader = _start_reader()
        self.progress_queue: Queue | None = None
        self.a_worker_has_read = False
        self.with_split_shards: set[str] = set()
        """The keys of the work of which a shard has been split. The user is told once."""

        self.pool: WorkerPool
        self.queue: ShardQueue
        self.running: dict[TaskRef, RunningShard] = {}
        self.with_suspects: dict[str, RetryPolicy]
        """The policies that have deferred the blame for some input, by the key of their work."""

        self.room: dict[ResourceRequest, int] = {}
        self.counted_at = time.monotonic()
        self.wait = ResourceWait(time.monotonic(), AutoscalerWatch().reason)
        self.begun = embedded
        """Whether any worker has got a place. On a cluster, there may be room that another job holds."""

    def execute(self, works: Sequence[Work]) -> Iterator[Done | Failed | Progress | Notice | None]:
        """Run the work, and report every input once, in a `Done` or a `Failed`.

        A None comes several times a second, so that the caller can do its own chores.
        """
        self.pool = ActorPool() if works[0].program.pooled else TaskPool()
        self.queue = ShardQueue(works, self.reader, self.embedded)
        self.with_suspects = {}
        self.counted_at = time.monotonic()
        if self.progress_queue is None and not all(work.splittable for work in works):
            self.progress_queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": _on_this_node()})
        try:
            self._submit_shards()
            while self.running or self.queue.ready:
                for task in self._wait_for_tasks():
                    events = self._collect(task)
                    self._submit_shards()  # First, so that no worker is idle while the caller handles the events.
                    yield from events
                yield from self._progress_reports()
                yield None
                stop_if_pressed()
                yield from self._check_resources()
                self._submit_shards()
            # Too few inputs have failed to show that the job is at fault, so they take the blame after all.
            for policy in self.with_suspects.values():
                yield from policy.suspects
        finally:
            self.pool.shut_down()

    def _submit_shards(self) -> None:
        """Fill the free workers, and read ahead for the next ones."""
        ready = self.queue.ready
        while True:
            self.queue.read_ahead(len(self.running) + SPARE_SHARDS)
            if not ready:
                self.pool.release_idle()
                return
            shard = ready[0]
            has_room = self.pool.make_room(shard.active.request, self._max_workers(shard.active), len(ready))
            if not has_room or self._awaits_trials(shard):
                return
            task = self.pool.submit(shard, self._context(shard.active))
            self.running[task] = RunningShard(ready.popleft(), time.monotonic())

    def _awaits_trials(self, shard: Shard) -> bool:
        """No input starts before every trial has passed."""
        return not shard.is_trial and any(running.shard.is_trial for running in self.running.values())

    def _max_workers(self, active: ActiveWork) -> int:
        most = self._room_for(active.request)
        if not self.embedded:
            # What is asked for beyond the room is what makes an autoscaler add nodes.
            most = OVERBOOKING * most + 1
        limit = self.workers or active.work.resources.workers
        return min(most, limit) if limit else most

    def _room_for(self, request: ResourceRequest) -> int:
        if request not in self.room:
            self.room[request] = room_for(request, alive_nodes())
        return self.room[request]

    def _context(self, active: ActiveWork) -> TaskContext:
        work = active.work
        report_progress = None
        if self.progress_queue is not None and not work.splittable:
            report_progress = partial(_report_progress, self.progress_queue, work.key)
        return TaskContext(
            work_key=self.key_prefix + work.key,
            model_key=self.key_prefix + work.program.model_key,
            threads=active.request.num_cpus,
            reader=self.reader,
            timeout=active.policy.timeout,
            report_progress=report_progress,
        )

    def _wait_for_tasks(self) -> list[TaskRef]:
        """The first task to end, or none if that takes more than a moment."""
        if not self.running:
            time.sleep(IDLE_SECONDS)
            stop_if_dead()
            return []
        ended, _ = ray.wait(list(self.running), timeout=TASK_WAIT_SECONDS)
        stop_if_dead()
        return ended

    def _collect(self, task: TaskRef) -> Sequence[Done | Failed | Notice]:
        shard, submitted_at = self.running.pop(task)
        try:
            output = ray.get(task)
        except RayError as error:
            stop_if_dead()  # Every shard fails then, and no input must take the blame.
            self.pool.finished(task, error)
            if isinstance(error, RayTaskError) and isinstance(error.cause, CannotRead):
                return self._read_for_the_worker(shard, error.cause)
            return self._handle_failure(shard, error)
        self.pool.finished(task, None)
        if shard.is_trial:
            return []
        self.a_worker_has_read |= shard.rows is None
        blamed = shard.active.policy.succeeded(time.monotonic() - submitted_at)
        return [*blamed, Done(shard.active.work.key, shard.attempt.ids, output.result, output.ran_on)]

    def _read_for_the_worker(self, shard: Shard, error: CannotRead) -> list[Notice]:
        """The reader beside the driver waits out a store that fails. It reads all from now on if no worker can."""
        self.queue.ready.appendleft(replace(shard, rows=self.queue.read_here(shard)))
        if self.a_worker_has_read or not self.queue.workers_can_read:
            return []
        self.queue.workers_can_read = False
        return [Notice(f"The driver's machine reads the data for all workers, as one of them can't: {error}")]

    def _handle_failure(self, shard: Shard, error: RayError) -> list[Failed | Notice]:
        try:
            rows = ray.get(self.queue.read_here(shard))
        except RayError as read_error:
            raise RunError(f"The data could not be read. {cause_of(read_error)}") from None
        policy = shard.active.policy
        incident = diagnose(error, self._take_note(shard))

        match policy.decide(shard.attempt, incident, rows):
            case Retry(attempts):
                self.queue.retry(shard, attempts)
                if len(attempts) > 1 and shard.active.work.key not in self.with_split_shards:
                    # If its pieces succeed, nothing else would tell why the run is slow.
                    self.with_split_shards.add(shard.active.work.key)
                    return [Notice(f"A shard of {len(rows):,} inputs failed, and runs in pieces: {incident.cause}")]
            case Blame(failed):
                return [failed]
            case Defer():
                self.with_suspects[shard.active.work.key] = policy
            case Stop(reason):
                raise reason from None
        return []

    def _take_note(self, shard: Shard) -> Incident | None:
        work_key = self.key_prefix + shard.active.work.key
        note: ray.ObjectRef[Incident | None] = self.reader.take_note.remote(work_key, shard.attempt.ids.start)
        return ray.get(note)

    def _progress_reports(self) -> list[Progress]:
        if self.progress_queue is None:
            return []
        return self.progress_queue.get_nowait_batch(self.progress_queue.size())

    def _check_resources(self) -> Iterator[Notice]:
        """Every so often, count the nodes anew, and see whether some shard lacks one."""
        now = time.monotonic()
        if now - self.counted_at <= RECOUNT_SECONDS:
            return
        self.counted_at = now
        self.room.clear()
        if not self.begun:
            answer: ray.ObjectRef[bool] = self.reader.has_begun.remote()
            self.begun = ray.get(answer)

        submitted = [running.shard for running in self.running.values()]
        for shard in (*submitted, *self.queue.ready):
            request = shard.active.request
            fits_a_node = self._room_for(request) > 0
            if fits_a_node and self.begun:
                continue
            if waiting := self.wait.lacking(request.describe(), shard.active.work.resources.wait, fits_a_node, now):
                yield waiting
            return
        self.wait.reset(now)


def _on_this_node() -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


def _start_reader() -> ActorHandle[ReaderActor]:
    """It runs beside the driver, as a local path means the driver's machine."""
    actor_class = ray.remote(ReaderActor).options(
        num_cpus=0, max_restarts=WITHOUT_LIMIT, max_task_retries=MAX_ATTEMPTS, scheduling_strategy=_on_this_node()
    )
    return cast(ActorHandle[ReaderActor], actor_class.remote())


def _report_progress(queue: Queue, key: str, share: float) -> None:
    ray_internals.put_without_waiting(queue, Progress(key, share))
