"""How much better than chance a model's predictions agree with labels, and how sure that is."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fpray.core.rows import Integers

NO_CLASS = -1
FEWEST_FOR_FULL_WEIGHT = 5
"""A class with fewer rows counts for less, so that no one row decides."""


class Skill(NamedTuple):
    """An accuracy in which every class counts alike, so that predicting the commonest class earns nothing."""

    right: float
    chance: float
    """What the same predictions would get if they were dealt out at random."""
    rows: float
    """How many rows of equal weight would tell as much."""

    @classmethod
    def of(cls, labels: Integers, classes: Integers, predictions: Integers, among: NDArray[np.bool_]) -> Self:
        """The skill on the rows `among`. `classes` are what the `labels` are read as, or else `NO_CLASS`."""
        _, label_of_row, rows_per_label = np.unique(labels, return_inverse=True, return_counts=True)
        weights = 1 / np.maximum(rows_per_label[label_of_row], FEWEST_FOR_FULL_WEIGHT)
        hit_by_chance = np.average(classes[:, None] == predictions, axis=1, weights=weights)

        counted = weights[among]
        right = np.average((classes == predictions)[among], weights=counted)
        chance = np.average(hit_by_chance[among], weights=counted)
        return cls(float(right), float(chance), float(counted.sum() ** 2 / (counted @ counted)))

    @property
    def kappa(self) -> float:
        """Cohen's: 0 at chance, and 1 where every prediction is right."""
        return 0 if math.isclose(self.chance, 1) else (self.right - self.chance) / (1 - self.chance)

    def is_shown_above(self, kappa: float, risk: float) -> bool:
        """Would a model of this `kappa` do so well with a probability of less than `risk`?"""
        return self.kappa > kappa and self._probability_at(kappa) < risk

    def is_shown_below(self, kappa: float, risk: float) -> bool:
        """Would a model of this `kappa` do so badly with a probability of less than `risk`?"""
        return self.kappa < kappa and self._probability_at(kappa) < risk

    def _probability_at(self, kappa: float) -> float:
        """Chernoff's bound, which holds for few rows and rare classes too."""
        expected = self.chance + kappa * (1 - self.chance)
        if not 0 < expected < 1:
            return 1
        outcomes = ((self.right, expected), (1 - self.right, 1 - expected))
        divergence = sum(share * math.log(share / probability) for share, probability in outcomes if share > 0)
        return math.exp(-self.rows * divergence)
