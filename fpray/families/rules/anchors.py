"""Anchors (Ribeiro et al., 2018) by beam search, on a fixed number of samples in place of their bandit."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta

from fpray.core.seeds import derive
from fpray.families.rules.rule import Condition, Population, Rule
from fpray.families.rules.settings import Ruling
from fpray.inputs.table.columns import Values
from fpray.inputs.table.layout import Layout

SIGNIFICANCE = 0.05
"""The chance that a rule below the wanted precision passes its test."""
TEST_SAMPLES_PER_SEARCH_SAMPLE = 5
"""The search ranks its candidates on fewer samples than a rule is tested on."""


class RatedRule(NamedTuple):
    """A candidate of the search, with the precision that it had on the search's samples."""

    rule: Rule
    precision: float
    coverage: float


@dataclass(frozen=True)
class Anchors:
    """Finds a short rule that a row obeys, and under which other rows get the same class."""

    predict: Callable[[Values], NDArray[np.int64]]
    """From rows to their classes."""
    layout: Layout
    population: Population
    settings: Ruling

    def __call__(self, row: Values, target: int, seed: int) -> Rule:
        """The widest of the shortest rules that pass. If none does, the most precise one that was seen."""
        conditions = list(self._conditions_met_by(row))
        rules: list[Rule] = [frozenset()]
        best_of_each_length = []
        for length in range(self.settings.max_conditions + 1):
            ranked = self._ranked(rules, row, target, derive(seed, "search"))
            passed = self._widest_that_passes(ranked, row, target, derive(seed, "test", length))
            if passed is not None:
                return passed

            best_of_each_length.append(ranked[0])
            beam = [candidate.rule for candidate in ranked[: self.settings.beam]]
            rules = _extended(beam, conditions)
            if not rules:
                break
        return max(best_of_each_length, key=lambda candidate: candidate.precision).rule

    def precisions(self, rules: Sequence[Rule], row: Values, target: int, count: int, seed: int) -> Values:
        """For each rule, the share of `count` rows drawn to obey it that get the class `target`.

        All rules get the same draws, so that luck favours none.
        """
        drawn = np.concatenate([self.population.draw(rule, row, count, seed) for rule in rules])
        hits = self.predict(drawn) == target
        return np.count_nonzero(hits.reshape(len(rules), count), axis=1) / count

    def is_precise(self, share: float) -> bool:
        """Does this share of the samples show the wanted precision, by Clopper and Pearson's one-sided bound?"""
        count = self.settings.samples
        hits = round(share * count)
        if hits == 0:
            return False
        lower_bound = beta.ppf(SIGNIFICANCE, hits, count - hits + 1)
        return bool(lower_bound >= self.settings.precision)

    @cached_property
    def borders(self) -> list[Values]:
        """Where each column is cut into bins: at values of the data, so that a rule in words is exactly the rule."""
        shares = np.arange(1, self.settings.bins) / self.settings.bins
        borders = []
        for column in self.population.rows.T:
            values = column[np.isfinite(column)]
            quantiles = np.quantile(values, shares, method="lower") if len(values) else values
            borders.append(np.unique(quantiles))
        return borders

    def _conditions_met_by(self, row: Values) -> Iterator[Condition]:
        for column, value in enumerate(row.tolist()):
            if math.isnan(value):
                yield Condition(column, "=", None)
            elif self.layout.categorical[column]:
                yield Condition(column, "=", value)
            else:
                for border in self.borders[column].tolist():
                    yield Condition(column, "<=" if value <= border else ">", border)

    def _ranked(self, rules: Sequence[Rule], row: Values, target: int, seed: int) -> list[RatedRule]:
        """The most precise first, and of equally precise ones the widest."""
        count = self.settings.samples // TEST_SAMPLES_PER_SEARCH_SAMPLE
        precisions = self.precisions(rules, row, target, count, seed)
        coverages = [self.population.coverage(rule) for rule in rules]
        candidates = map(RatedRule, rules, precisions, coverages)
        return sorted(candidates, key=lambda candidate: (-candidate.precision, -candidate.coverage))

    def _widest_that_passes(self, ranked: Sequence[RatedRule], row: Values, target: int, seed: int) -> Rule | None:
        """Those that looked precise enough in the search are tested on fresh samples."""
        promising = [candidate for candidate in ranked if candidate.precision >= self.settings.precision]
        for candidate in sorted(promising, key=lambda candidate: -candidate.coverage):
            (share,) = self.precisions([candidate.rule], row, target, self.settings.samples, seed)
            if self.is_precise(share):
                return candidate.rule
        return None


def _extended(rules: Sequence[Rule], conditions: Sequence[Condition]) -> list[Rule]:
    """Each rule with one more of the conditions, in every way, and without repeats."""
    longer = []
    for rule in rules:
        # A column has at most one bound on each side.
        taken = {(condition.column, condition.relation) for condition in rule}
        for condition in conditions:
            if (condition.column, condition.relation) not in taken:
                longer.append(rule | {condition})
    return list(dict.fromkeys(longer))
