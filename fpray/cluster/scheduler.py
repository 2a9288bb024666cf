"""Keep the workers busy with a bounded window of shards, and find the input that a failure is due to."""

import re
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import ray
from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayError, RayTaskError
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fpray.cluster.capacity import needs_of, room_for
from fpray.cluster.pools import Crew, Needs, Pool, Tasks
from fpray.cluster.worker import HUNG, Order, Shards, pack
from fpray.core.errors import JobError, RunError, describe, out_of_memory
from fpray.core.work import InputRow, Work

ATTEMPTS = 3
"""For a single input. A larger shard is tried twice whole, and then by halves."""
FIRST_TIMEOUT = 4 * 3600
HOPELESS = 4
"""Inputs of one unit that fail in a row, with none succeeding, before the fault is taken to be the job's."""


class Done(NamedTuple):
    key: str
    ids: range
    result: Any
    ran_on: dict[str, Any]


class Failed(NamedTuple):
    """One input that its worker did not survive, or raised an exception on, in every attempt."""

    key: str
    row: InputRow
    cause: str


class Progress(NamedTuple):
    key: str
    share: float


class Waiting(NamedTuple):
    message: str


@dataclass
class Unit:
    """Work, with its parcels in the object store for as long as any of its shards is in hand."""

    work: Work
    reader: Any
    load: Any
    start: Any
    needs: Needs
    slowest: float | None = None
    """The seconds that its slowest shard took, once one has succeeded."""
    doubts: list[Failed] = field(default_factory=list)
    """Failures before its first success: the inputs' fault, or the job's?"""

    @property
    def timeout(self) -> float | None:
        usual = FIRST_TIMEOUT if self.slowest is None else max(600, 20 * self.slowest)
        return None if not self.work.splittable else self.work.resources.timeout or usual


@dataclass(frozen=True)
class Shard:
    unit: Unit
    ids: range
    rows: Any
    attempt: float = 1
    started: float = 0
    timeout: float | None = None


class Scheduler:
    def __init__(self, workers: int | None, embedded: bool) -> None:
        self.workers, self.embedded = workers, embedded
        self.here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        reader = ray.remote(Shards).options(
            num_cpus=0, max_restarts=-1, max_task_retries=ATTEMPTS, scheduling_strategy=self.here
        )
        self.reader: Any = reader.remote()
        # A cluster can outlive a run, and its workers must not take an earlier run's model for this one's.
        self.nonce = uuid.uuid4().hex
        self.mail: Queue | None = None
        self.ready: deque[Shard] = deque()
        self.running: dict[Any, Shard] = {}
        self.unproven: dict[str, Unit] = {}
        self.room: dict[Needs, int] = {}
        self.fed = self.complained = time.monotonic()
        self.begun = self.embedded
        self.crew: Crew

    def execute(self, works: Sequence[Work]) -> Iterator[Done | Failed | Progress | Waiting | None]:
        """Every input once, in `Done` or `Failed`. None, now and then, lets the caller do its own chores."""
        self.crew = Pool() if works[0].program.pooled else Tasks()
        shards, counted = self._shards(works), time.monotonic()
        try:
            while self._submit(shards):
                if not self.running:
                    time.sleep(0.05)
                for reference in ray.wait(list(self.running), timeout=0.2)[0] if self.running else ():
                    events = self._collect(reference, self.running.pop(reference))
                    self._submit(shards)
                    yield from events
                yield from self.mail.get_nowait_batch(self.mail.size()) if self.mail is not None else ()
                yield None
                if time.monotonic() - counted > 1:
                    self.room, counted = {}, time.monotonic()
                    yield from self._starving()
            for unit in self.unproven.values():
                yield from unit.doubts
        finally:
            self.crew.release(busy_too=True)

    def _shards(self, works: Sequence[Work]) -> Iterator[Shard]:
        """First an empty shard of all untried work, so that a fault in the last comes out before the first runs."""
        trials = [(work, [range(0)]) for work in works if work.program.untried and len(works) > 1]
        model_key = load = None
        for work, ranges in chain(reversed(trials), ((work, work.shards) for work in works)):
            if work.program.model_key != model_key:
                model_key, load = work.program.model_key, pack(work.program.load)
            if not work.splittable and self.mail is None:
                self.mail = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": self.here})
            unit = Unit(work, pack(work.reader), load, pack(work.program.start), needs_of(work, self.embedded))
            for ids in ranges:
                yield self._read(unit, ids)

    def _read(self, unit: Unit, ids: range, attempt: int = 1) -> Shard:
        return Shard(unit, ids, self.reader.read.remote(unit.work.key, unit.reader, ids), attempt)

    def _submit(self, shards: Iterator[Shard]) -> bool:
        """Fill the free workers, read ahead for the next ones, and say whether anything is left."""
        while True:
            self.ready.extend(islice(shards, max(0, len(self.running) + 2 - len(self.ready))))
            if not self.ready:
                self.crew.release()
                return bool(self.running)
            shard = self.ready[0]
            unit, work = shard.unit, shard.unit.work
            on_trial = shard.ids and not all(other.ids for other in self.running.values())
            if not self.crew.has_room(unit.needs, self._most(unit), len(self.ready)) or on_trial:
                return True
            report = partial(_post, self.mail, work.key) if not work.splittable else None
            keys = (self.nonce + work.key, self.nonce + work.program.model_key)
            order = Order(*keys, unit.needs.num_cpus, report, self.reader, unit.timeout)
            reference = self.crew.start(unit.needs, order, unit.load, unit.start, shard.rows)
            self.running[reference] = replace(self.ready.popleft(), started=time.monotonic(), timeout=order.timeout)

    def _room(self, needs: Needs) -> int:
        if needs not in self.room:
            self.room[needs] = room_for(needs)
        return self.room[needs]

    def _most(self, unit: Unit) -> int:
        # On a cluster, what is asked for beyond the room is what makes an autoscaler add nodes.
        most = self._room(unit.needs) if self.embedded else 2 * self._room(unit.needs) + 1
        return min(most, self.workers or unit.work.resources.workers or most)

    def _starving(self) -> Iterator[Waiting]:
        """Ray would wait for ever, in silence, for a worker that no node can hold."""
        now, units = time.monotonic(), (shard.unit for shard in (*self.running.values(), *self.ready))
        # There may be room that another job holds.
        self.begun = self.begun or bool(ray.get(self.reader.take_note.remote("begun")))
        if (unit := next((unit for unit in units if not (self.begun and self._room(unit.needs))), None)) is None:
            self.fed = now
            return
        wanted, wait = (
            f"a node with {unit.needs.num_cpus} CPU and {unit.needs.num_gpus:g} GPU free",
            unit.work.resources.wait,
        )
        wanted += f", and {unit.needs.memory / 1e9:.1f} GB" * bool(unit.needs.memory)
        if now - self.fed > wait:
            raise RunError(f"For {wait:g} s the cluster has not had {wanted}. Ask for less, or raise resources.wait.")
        if (self.complained <= self.fed or now - self.complained > 60) and now - self.fed > 15 * bool(
            self._room(unit.needs)
        ):
            self.complained = now
            yield Waiting(f"Waiting for {wanted}, for at most {self.fed + wait - now:.0f} s more.")

    def _collect(self, reference: Any, shard: Shard) -> list[Done | Failed]:
        unit = shard.unit
        try:
            result, ran_on = ray.get(reference)
        except RayError as error:
            self.crew.finish(reference, error)
            return self._failed(shard, error)
        self.crew.finish(reference, None)
        if not shard.ids:
            return []
        doubts, unit.doubts = unit.doubts, []
        unit.slowest = max(unit.slowest or 0, time.monotonic() - shard.started)
        self.unproven.pop(unit.work.key, None)
        return [*doubts, Done(unit.work.key, shard.ids, result, ran_on)]

    def _failed(self, shard: Shard, error: RayError) -> list[Done | Failed]:
        unit, ids, cause = shard.unit, shard.ids, getattr(error, "cause", None)
        try:
            rows = ray.get(shard.rows)
        except RayError as unread:
            raise RunError(f"The data could not be read. {_cause(unread)}") from None
        if isinstance(cause, JobError):
            raise JobError(str(cause)) from None
        proven = unit.work.proven or unit.slowest is not None
        # A pool's inputs differ in size, so there a smaller shard may fit even if the first did not.
        if not (proven or unit.work.program.pooled) and (
            isinstance(error, OutOfMemoryError) or out_of_memory(cause or error)
        ):
            raise RunError("The machine ran out of memory. Run again with fewer --workers.") from None

        set_up_note, note = ray.get(
            [self.reader.take_note.remote((self.nonce + unit.work.key, i)) for i in (None, ids.start)]
        )
        why = "A worker hung or failed as it set up." if set_up_note else note or _cause(error)
        blameless = not unit.work.splittable or not ids or set_up_note or isinstance(cause, RunError)
        if len(ids) > 1 and why.startswith(HUNG):
            # Every halving would wait out another timeout.
            self.ready.extendleft(self._read(unit, range(i, i + 1), ATTEMPTS - 1) for i in reversed(ids))
        elif shard.attempt < (ATTEMPTS if len(ids) == 1 or blameless else 2):
            # The loss of a spot machine says next to nothing about the inputs that it held.
            self.ready.appendleft(replace(shard, attempt=shard.attempt + (0.125 if _node_lost(error) else 1)))
        elif blameless:
            raise RunError(f"The work failed {ATTEMPTS} times. {why}") from None
        elif len(ids) > 1:
            halves = (ids[len(ids) // 2 :], ids[: len(ids) // 2])
            self.ready.extendleft(self._read(unit, half, attempt=2) for half in halves)
        elif proven:
            return [Failed(unit.work.key, rows[0], why)]
        else:
            self.unproven[unit.work.key] = unit
            unit.doubts.append(Failed(unit.work.key, rows[0], why))
            if len(unit.doubts) >= HOPELESS:
                raise RunError(f"Each of the first {HOPELESS} inputs failed: {why}") from None
        return []


def _node_lost(error: RayError) -> bool:
    if isinstance(error, NodeDiedError | ObjectLostError):
        return True
    return not isinstance(error, RayTaskError) and bool(re.search("node (has died|was terminated)", str(error)))


def _post(mail: Any, key: str, share: float) -> None:
    mail.actor.put_nowait.remote(Progress(key, share))


def _cause(error: RayError) -> str:
    if isinstance(error, OutOfMemoryError):
        return "the input's worker ran out of memory"
    if not isinstance(error, RayTaskError):
        return "the input crashed its worker"
    return str(error.cause) if isinstance(error.cause, RunError | JobError) else describe(error.cause)
