"""Anchors (Ribeiro et al., 2018) by beam search, on a fixed number of samples in place of their bandit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta

from fpray.core.seeds import derive
from fpray.families.rules.rule import Condition, Population, Rule
from fpray.families.rules.settings import Ruling
from fpray.inputs.table.columns import Values
from fpray.inputs.table.layout import Layout

DOUBT = 0.05
"""The chance that a rule below the wanted precision passes its test."""


@dataclass(frozen=True)
class Anchors:
    predict: Callable[[Values], NDArray[np.int64]]
    layout: Layout
    population: Population
    settings: Ruling

    @cached_property
    def borders(self) -> list[Values]:
        """Values of the data, so that a rule in words is exactly the rule."""
        shares, columns = np.arange(1, self.settings.bins) / self.settings.bins, self.population.rows.T
        known = (column[np.isfinite(column)] for column in columns)
        return [np.unique(np.quantile(own, shares, method="lower")) if len(own) else own for own in known]

    def precisions(self, rules: Sequence[Rule], row: Values, target: int, count: int, seed: int) -> Values:
        """All on the same draws, so that luck favours none."""
        drawn = np.concatenate([self.population.draw(rule, row, count, seed) for rule in rules])
        return (self.predict(drawn) == target).reshape(len(rules), count).mean(1)

    def is_precise(self, share: float) -> bool:
        """By Clopper and Pearson's one-sided bound."""
        hits, count = round(share * self.settings.samples), self.settings.samples
        return bool(hits and beta.ppf(DOUBT, hits, count - hits + 1) >= self.settings.precision)

    def __call__(self, row: Values, target: int, seed: int) -> Rule:
        """The widest of the shortest rules that pass. If none does, the most precise one that was seen."""
        conditions, count = list(self._true_of(row)), self.settings.samples
        rules: list[Rule] = [frozenset()]
        best = (-1.0, rules[0])
        for length in range(self.settings.max_conditions + 1):
            shares = self.precisions(rules, row, target, count // 5, derive(seed, "search"))
            rated = sorted(
                zip(shares, map(self.population.coverage, rules), rules, strict=True), key=lambda r: (-r[0], -r[1])
            )
            for _, _, rule in sorted((r for r in rated if r[0] >= self.settings.precision), key=lambda r: -r[1]):
                if self.is_precise(self.precisions([rule], row, target, count, derive(seed, "test", length))[0]):
                    return rule
            best = max(best, (rated[0][0], rated[0][2]), key=lambda pair: pair[0])
            longer = (_with(rule, added) for _, _, rule in rated[: self.settings.beam] for added in conditions)
            if not (rules := list(dict.fromkeys(rule for rule in longer if len(rule) > length))):
                break
        return best[1]

    def _true_of(self, row: Values) -> Iterator[Condition]:
        for column, value in enumerate(row.tolist()):
            if value != value or self.layout.categorical[column]:
                yield Condition(column, "=", None if value != value else value)
            else:
                yield from (Condition(column, "<=" if value <= at else ">", at) for at in self.borders[column].tolist())


def _with(rule: Rule, added: Condition) -> Rule:
    """A column has at most one bound on each side."""
    return rule if any(old[:2] == added[:2] for old in rule) else rule | {added}
