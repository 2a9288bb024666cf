"""The rows that a halving experiment writes."""

from dataclasses import dataclass

from fpray.recursion.rows import StepRow, TraceRow


@dataclass(kw_only=True)
class HalvingTrace(TraceRow):
    odd_part: int | None = None
    """The number that it ends at."""


@dataclass(kw_only=True)
class HalvingStep(StepRow):
    state = ("number",)

    number: int
    """What is left."""
