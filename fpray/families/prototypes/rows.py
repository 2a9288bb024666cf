"""The rows that a prototypes experiment writes."""

from dataclasses import dataclass
from typing import Any

from fpray.core.rows import Row, everywhere
from fpray.recursion.rows import ClassifierStep, TraceRow


@dataclass(kw_only=True)
class PrototypeTrace(TraceRow):
    """The hops from one input, or from one prototype."""

    final_prototype: int | None = None
    """The last prototype that it goes to."""
    nearest: list[int] | None = None
    """The prototypes that are nearest to the start, the nearest first."""
    nearest_distances: list[float] | None = None
    """Their distances from the start's encoding."""


@dataclass(kw_only=True)
class PrototypeStep(ClassifierStep):
    """One prototype on the way, and what the model makes of its decoded image."""

    state = ("prototype",)

    prototype: int | None = everywhere(default=None)
    """The prototype's number. It is NULL for an input."""
    distance: float | None = None
    """Its distance from the encoding of the state before."""


@dataclass(kw_only=True)
class PrototypeRow(Row):
    """One prototype, and its place in the graph of successors."""

    table = "prototypes"

    prototype: int
    """Its number."""
    class_: int | None
    """The model's prediction on its decoded image."""
    successor: int
    """The prototype that it goes to, under this experiment's `self_reference`."""
    distance: float
    """The successor's distance from the encoding of its decoded image."""
    self_consistent: bool
    """It is the nearest to its own decoded image (definition 3.1), whatever `self_reference` says."""
    cycle: list[int]
    """The cycle that it ends in, from that cycle's lowest member. A fixed point is a cycle of one."""
    on_cycle: bool
    """It is a member of that cycle."""
    basin_size: int
    """How many prototypes end in that cycle."""
    preserved: bool | None = None
    """All prototypes on its way have its class."""
    b2_holds: bool | None = None
    """Appendix B.2's inequality holds for it: no prototype of another class is nearer than the nearest of its own."""
    b2_holds_for_class: bool | None = None
    """The inequality holds for all of its class. That keeps the class, unless an exact tie is lost."""
    image: bytes | None = None
    """Its decoded image, as PNG."""

    def cells(self) -> dict[str, Any]:
        cells = super().cells()
        cells["class"] = cells.pop("class_")
        return cells
