"""A unit of work, and the inputs that it is done on: all that the cluster knows of an experiment or a training."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from fpray.core.settings import Resources

Record = dict[str, Any]
"""Values by column name, where the columns are a user's or a query's. The rows that fpray stores are types."""
Columns = dict[str, Any]
"""Types by column name: bool, int, float, str, bytes, a list of one of these, or a type of Arrow."""

progress: ContextVar[Callable[[float], None]] = ContextVar("progress", default=lambda share: None)
"""Long work on a single shard, such as training, calls this with the share of it that is done."""
beside_driver: ContextVar[Callable[[Callable[[], bytes]], bytes]] = ContextVar(
    "beside_driver", default=lambda read: read()
)
"""Runs a function on the driver's machine, for a worker that needs a file from that disk."""


class Failure(NamedTuple):
    """Stands in for a value that one input could not give. It ends as an `error` row."""

    cause: str


class InputRow(NamedTuple):
    """One row of a source, with its input as the source stores it."""

    id: int
    input: Any
    columns: Record
    """Its label, and whatever else the source says about it."""


class Reader(Protocol):
    """Anything that shards can be read from."""

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        """The rows at these positions, which must rise."""


@dataclass(frozen=True, kw_only=True)
class Program:
    """What a worker runs: it loads a model, sets up on it, and then processes shard after shard."""

    model_key: str
    """Names the model. A worker keeps the loaded one for as long as this stays the same."""
    load: Callable[[str], Any]
    """From a device to the model."""
    start: Callable[[Any], Callable[[list[InputRow]], Any]]
    """From the model to the function that processes a shard."""
    pooled: bool = False
    """The model is costly to load, so a pool of actors holds it. Otherwise tasks do the work."""
    memory: int = 0
    """The bytes that a worker holds, where that is much."""
    untried: bool = False
    """The driver could not try the model, so `start` is the first to find a fault in it."""
    held_on: str | None = None
    """The device of a model that the caller holds, and that is used where it is."""

    def then(self, stage: Callable[[Any], Callable[[list[InputRow]], Any]]) -> "Program":
        """The program that sets up as this one does, and then sets a stage up on the result."""
        start = self.start
        return replace(self, start=lambda model: stage(start(model)))


@dataclass(frozen=True, kw_only=True)
class Work:
    """A program, the shards to run it on, and what its workers may reserve."""

    key: str
    program: Program
    reader: Reader
    shards: Iterable[range]
    resources: Resources
    splittable: bool = True
    """A training set can't be split. Such work has no timeout, and says how it is doing through `progress`."""
    proven: bool = False
    """It has succeeded on some input in an earlier run, so a failure now is an input's fault."""
    is_in_a_store: bool = False
    """Its reader fetches each shard from object storage, which a worker can do as well as the driver."""
