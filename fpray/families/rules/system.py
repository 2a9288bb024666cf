"""One step of the recursion on rules: explain a row, and make the row that the rule alone decides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fpray.core.work import Failure
from fpray.families.rules.rule import Population, Rule
from fpray.inputs.table.columns import Values
from fpray.recursion.loop import System


class RuledRow(NamedTuple):
    """A state: a row's values, and the rule that led to them."""

    values: Values
    rule: Rule | None = None
    """The explanation of the state before. The input has none."""


class Start(NamedTuple):
    """What stays the same throughout one input's recursion."""

    original: Values
    fill: Values
    """The values for the columns that a rule leaves open."""
    seed: int


@dataclass(frozen=True)
class Filling(System[RuledRow]):
    """A batch of inputs under one explainer of rules."""

    explain: Callable[[Values, int], Rule]
    """From a row's values and a seed to its rule."""
    population: Population
    starts: Sequence[Start]

    def step(self, rows: Sequence[int], states: Sequence[RuledRow]) -> list[RuledRow | Failure]:
        following: list[RuledRow | Failure] = []
        for row, state in zip(rows, states, strict=True):
            start = self.starts[row]
            rule = self.explain(state.values, start.seed)
            values = self.population.support(rule, start.original, start.fill)
            if values is None:
                following.append(Failure("no value of the data obeys the rule"))
            else:
                following.append(RuledRow(values, rule))
        return following

    def returned(self, path: Sequence[RuledRow], earlier: int) -> bool:
        # With the input and its fill, the rule decides the values.
        return path[-1].rule == path[earlier].rule

    def empty(self, state: RuledRow) -> bool:
        return not state.rule
