"""The words that the families, the cluster and the store share."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from fpray.core.settings import Resources

Record = dict[str, Any]
"""One row of a table."""
Tables = dict[str, list[Record]]
"""Rows, by the name of their table."""
Columns = dict[str, Any]
"""Types by column name: bool, int, float, str, bytes, or a list of one of these."""


progress: ContextVar[Callable[[float], None]] = ContextVar("progress", default=lambda share: None)
"""Where long work on a single shard, such as training, says what share of it is done."""
beside_driver: ContextVar[Callable[[Callable[[], bytes]], bytes]] = ContextVar(
    "beside_driver", default=lambda read: read()
)
"""Runs a function on the driver's machine, for a worker that needs a file from its disk."""


class Failure(NamedTuple):
    """Stands in for a value that one input could not give. It ends as an `error` row."""

    cause: str


class InputRow(NamedTuple):
    """One input, as its source holds it."""

    id: int
    input: Any
    columns: Record
    """Its label and whatever else the source says about it."""


class Reader(Protocol):
    def read(self, ids: Sequence[int]) -> list[InputRow]:
        """The rows at these positions, which must rise."""


@dataclass(frozen=True)
class Work:
    """A unit of work: all that the cluster knows about an experiment or a training."""

    key: str
    reader: Reader
    shards: Iterable[range]
    resources: Resources
    model_key: str
    load: Callable[[str], Any]
    """From a device to the model. A worker keeps it for as long as `model_key` stays the same."""
    start: Callable[[Any], Callable[[list[InputRow]], Any]]
    """From the model to the function that turns a shard into named tables."""
    whole: bool = False
    """Its shards can't be split, as a training set can't. Such work says how it is doing through `progress`."""
    pooled: bool = False
    """The model is costly to load, so actors hold it."""
    memory: int = 0
    """The bytes that a worker holds, where that is much."""
    untried: bool = False
    """`start` checks what the driver could not."""
    proven: bool = False
    """It has succeeded on some input in an earlier run, so a failure is the input's fault."""
