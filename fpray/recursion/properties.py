"""The P of definition 2.4: what has to stay true of the model along a trace."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fpray.settings import Settings
from fpray.work import Columns, Record


@dataclass(frozen=True, kw_only=True)
class Property(Settings):
    name: str

    @property
    def column(self) -> str:
        return f"holds_{self.name.replace('-', '_')}"

    def holds(self, step: Record, first: Record) -> bool:
        """From what was observed of a state, and of the trace's first. Both have a prediction."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class SamePrediction(Property):
    name: Literal["same-prediction"] = "same-prediction"

    def holds(self, step: Record, first: Record) -> bool:
        return step["prediction"] == first["prediction"]


def check_distinct(properties: Sequence[Property]) -> None:
    if not properties or len({found.name for found in properties}) < len(properties):
        raise ValueError("properties: list one or more, and each once")


def columns_of(properties: Sequence[Property]) -> Columns:
    return {found.column: bool for found in properties}


def test(properties: Sequence[Property], steps: Sequence[Record]) -> None:
    """Add each property's result, and `holds` for all together. A state with no prediction never holds."""
    for step in steps:
        results = {p.column: step["prediction"] is not None and p.holds(step, steps[0]) for p in properties}
        step.update(results, holds=all(results.values()))
