"""The shards that wait for a worker. Only a few are read ahead, so the driver's memory doesn't grow with the data."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from ray import ObjectRef
from ray.actor import ActorHandle

from fpray.cluster.capacity import ResourceRequest, alive_nodes, request_for
from fpray.cluster.pickling import Pickled, put_pickled
from fpray.cluster.reader import ReaderActor
from fpray.cluster.reading import StoreAccess, Unread, store_location
from fpray.cluster.retry import Attempt, RetryPolicy
from fpray.core.work import InputRow, Work

NO_INPUTS = range(0)


@dataclass(frozen=True)
class ActiveWork:
    """A unit of work that has begun. Ray keeps the objects that it refers to for as long as a shard refers to it."""

    work: Work
    source: "ObjectRef[Pickled]"
    load: "ObjectRef[Pickled]"
    start: "ObjectRef[Pickled]"
    request: ResourceRequest
    policy: RetryPolicy


@dataclass(frozen=True)
class Shard:
    """An attempt at some inputs of one unit of work."""

    active: ActiveWork
    attempt: Attempt
    rows: "ObjectRef[list[InputRow]] | None"
    """What the reader has been asked for. None if the worker is to read them."""

    @property
    def arguments(self) -> tuple[object, ...]:
        """What `Worker.run` takes after its context."""
        active = self.active
        if self.rows is None:
            return active.load, active.start, Unread(self.attempt.ids, store_location()), active.source
        return active.load, active.start, self.rows

    @property
    def is_trial(self) -> bool:
        """A trial has no inputs. It only finds out whether a worker can set up."""
        return not self.attempt.ids


class ShardQueue:
    """The shards of some units of work, in the order in which they are to run."""

    def __init__(self, works: Sequence[Work], reader: ActorHandle[ReaderActor], embedded: bool) -> None:
        self.reader = reader
        self.embedded = embedded
        self.ready: deque[Shard] = deque()
        """Those that can be handed to a worker."""
        self.access = StoreAccess()
        self.workers_can_read = True
        self.unread = self._shards(works)

    def read_ahead(self, count: int) -> None:
        """Have this many shards ready, as far as there are any left."""
        lacking = max(0, count - len(self.ready))
        self.ready.extend(islice(self.unread, lacking))

    def retry(self, failed: Shard, attempts: list[Attempt]) -> None:
        """Put further attempts at a shard's inputs at the front of the queue."""
        for attempt in reversed(attempts):
            if attempt.ids == failed.attempt.ids:
                shard = replace(failed, attempt=attempt)
            else:
                shard = self._shard(failed.active, attempt)
            self.ready.appendleft(shard)

    def read_here(self, shard: Shard) -> "ObjectRef[list[InputRow]]":
        """The shard's rows, from the reader beside the driver."""
        if shard.rows is not None:
            return shard.rows
        return self.reader.read.remote(shard.active.work.key, shard.active.source, shard.attempt.ids, self.access)

    def _shards(self, works: Sequence[Work]) -> Iterator[Shard]:
        model_key = None
        for work, id_ranges in _running_order(works):
            # Neighbours that share a model share one copy of it in the object store.
            if work.program.model_key != model_key:
                model_key = work.program.model_key
                load = put_pickled(work.program.load)
            active = ActiveWork(
                work=work,
                source=put_pickled(work.reader),
                load=load,
                start=put_pickled(work.program.start),
                request=request_for(work.resources, work.program.memory, alive_nodes(), self.embedded),
                policy=RetryPolicy(work),
            )
            for ids in id_ranges:
                yield self._shard(active, Attempt(ids))

    def _shard(self, active: ActiveWork, attempt: Attempt) -> Shard:
        unread = Shard(active, attempt, None)
        is_for_the_worker = active.work.is_in_a_store and attempt.ids and self.workers_can_read
        return unread if is_for_the_worker else replace(unread, rows=self.read_here(unread))


def _running_order(works: Sequence[Work]) -> Iterator[tuple[Work, Iterable[range]]]:
    """First comes a trial of all untried work, so that a fault in the last comes out before the first runs."""
    if len(works) > 1:
        # Backwards, so that the trials end with the model that is needed first.
        for work in reversed(works):
            if work.program.untried:
                yield work, [NO_INPUTS]
    for work in works:
        yield work, work.shards
