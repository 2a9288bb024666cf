"""After its first hop a recursion only looks up successors, so the prototypes' graph is worked out once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fpray.families.prototypes.rows import PrototypeRow
from fpray.recursion.loop import System, Trace, recurse

INPUT = -1
"""The state of a trace that has not reached a prototype yet."""


@dataclass(frozen=True)
class Hopping(System[int]):
    """The recursion on prototypes. A state is a prototype's number, or `INPUT`."""

    successors: Sequence[int]
    first_hops: Sequence[int] = ()
    """The prototype that is nearest to each row's input."""

    def step(self, rows: Sequence[int], states: Sequence[int]) -> list[int]:
        hops = zip(rows, states, strict=True)
        return [self.first_hops[row] if state == INPUT else self.successors[state] for row, state in hops]


@dataclass(frozen=True)
class PrototypeGraph:
    """Each prototype's class, and the hop that leaves it."""

    classes: Sequence[int | None]
    """The model's prediction on each decoded prototype."""
    successors: Sequence[int]
    hop_distances: Sequence[float]

    @classmethod
    def of(cls, classes: Sequence[int | None], round_trip: Tensor, self_reference: bool) -> Self:
        """`round_trip[p, q]` is the distance from e(d(p)) to q. Ties go to the lowest index."""
        nearest = _allowed_hops(round_trip, self_reference).min(1)
        return cls(classes, nearest.indices.tolist(), nearest.values.tolist())


def prototype_rows(graph: PrototypeGraph, round_trip: Tensor, self_reference: bool) -> list[PrototypeRow]:
    """A row for each prototype, without its image."""
    n_prototypes = len(graph.successors)
    # Theorem 3: among n prototypes, one comes back within n steps.
    traces = recurse(Hopping(graph.successors), range(n_prototypes), max_steps=n_prototypes)
    cycles = [_final_cycle(trace) for trace in traces]
    basin_sizes = Counter(cycles)
    nearest_of_all = round_trip.argmin(1).tolist()
    rows = [
        PrototypeRow(
            prototype=prototype,
            class_=graph.classes[prototype],
            successor=graph.successors[prototype],
            distance=graph.hop_distances[prototype],
            self_consistent=nearest_of_all[prototype] == prototype,
            cycle=list(cycle),
            on_cycle=prototype in cycle,
            basin_size=basin_sizes[cycle],
        )
        for prototype, cycle in enumerate(cycles)
    ]
    if None in graph.classes:
        return rows

    b2_holds = _b2_holds(graph.classes, _allowed_hops(round_trip, self_reference))
    failing_classes = {row.class_ for row, holds in zip(rows, b2_holds, strict=True) if not holds}
    for row, trace, holds in zip(rows, traces, b2_holds, strict=True):
        row.preserved = all(graph.classes[visited] == row.class_ for visited in trace.path)
        row.b2_holds = holds
        row.b2_holds_for_class = row.class_ not in failing_classes
    return rows


def _allowed_hops(round_trip: Tensor, self_reference: bool) -> Tensor:
    return round_trip if self_reference else round_trip.clone().fill_diagonal_(torch.inf)


def _final_cycle(trace: Trace[int]) -> tuple[int, ...]:
    """From its lowest member, so that all traces that end in it name it alike."""
    assert trace.period is not None
    cycle = trace.path[-trace.period :]
    lowest = cycle.index(min(cycle))
    return (*cycle[lowest:], *cycle[:lowest])


def _b2_holds(classes: Sequence[int | None], hops: Tensor) -> list[bool]:
    """Appendix B.2: no prototype of another class is nearer than the nearest of a prototype's own."""
    same_class = torch.tensor(classes)[:, None] == torch.tensor(classes)
    nearest_of_own_class = hops.where(same_class, torch.inf).amin(1)
    nearest_of_other_class = hops.where(~same_class, torch.inf).amin(1)
    return (nearest_of_own_class <= nearest_of_other_class).tolist()
