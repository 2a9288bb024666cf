"""After its first hop a recursion only looks up successors, so the prototypes' graph is worked out once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fpray.core.work import Columns, Record
from fpray.recursion.loop import System, recurse

INPUT = -1
"""The state of a trace that has not reached a prototype yet."""
COLUMNS: Columns = {
    "prototype": int,
    "class": int,
    "successor": int,
    "distance": float,
    "self_consistent": bool,
    "cycle": list[int],
    "on_cycle": bool,
    "basin_size": int,
    "preserved": bool,
    "b2_holds": bool,
    "b2_holds_for_class": bool,
    "image": bytes,
}


@dataclass(frozen=True)
class Hopping(System[int]):
    successors: Sequence[int]
    first_hops: Sequence[int] = ()

    def step(self, rows: Sequence[int], states: Sequence[int]) -> list[int]:
        hops = zip(rows, states, strict=True)
        return [self.first_hops[row] if state == INPUT else self.successors[state] for row, state in hops]


@dataclass(frozen=True)
class Graph:
    classes: Sequence[int | None]
    """The model's prediction on each decoded prototype."""
    successors: Sequence[int]
    hop_distances: Sequence[float]

    @classmethod
    def of(cls, classes: Sequence[int | None], round_trip: Tensor, self_reference: bool) -> Self:
        """`round_trip[p, q]` is the distance from e(d(p)) to q. Ties go to the lowest index."""
        nearest = _allowed(round_trip, self_reference).min(1)
        return cls(classes, nearest.indices.tolist(), nearest.values.tolist())


def _allowed(round_trip: Tensor, self_reference: bool) -> Tensor:
    return round_trip if self_reference else round_trip.clone().fill_diagonal_(torch.inf)


def describe(graph: Graph, round_trip: Tensor, self_reference: bool) -> list[Record]:
    """A row for each prototype."""
    n, classes = len(graph.successors), graph.classes
    # Theorem 3: among n prototypes, one comes back within n steps.
    traces = recurse(Hopping(graph.successors), range(n), max_steps=n)
    cycles = [_from_lowest(trace.path[-(trace.period or 0) :]) for trace in traces]
    basins, own_nearest = Counter(cycles), round_trip.argmin(1).tolist()
    rows: list[Record] = [
        {
            "prototype": p,
            "class": classes[p],
            "successor": graph.successors[p],
            "distance": graph.hop_distances[p],
            "self_consistent": own_nearest[p] == p,
            "cycle": list(cycles[p]),
            "on_cycle": p in cycles[p],
            "basin_size": basins[cycles[p]],
        }
        for p in range(n)
    ]
    if None in classes:
        return rows

    # Appendix B.2: no prototype of another class is nearer than the nearest of p's own.
    kin, allowed = torch.tensor(classes)[:, None] == torch.tensor(classes), _allowed(round_trip, self_reference)
    holds = (allowed.where(kin, torch.inf).amin(1) <= allowed.where(~kin, torch.inf).amin(1)).tolist()
    failing = {classes[p] for p in range(n) if not holds[p]}
    for p, (row, trace) in enumerate(zip(rows, traces, strict=True)):
        row["preserved"] = all(classes[q] == classes[p] for q in trace.path)
        row |= {"b2_holds": holds[p], "b2_holds_for_class": classes[p] not in failing}
    return rows


def _from_lowest(cycle: list[int]) -> tuple[int, ...]:
    first = cycle.index(min(cycle))
    return (*cycle[first:], *cycle[:first])
