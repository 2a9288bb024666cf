"""Definitions 4 and 5: the functions t and s, which guess the model's class from a part of the input."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

Classes = NDArray[np.int64]
RowNumbers = NDArray[np.int64]

MAJORITY = "majority"
PROBES: dict[str, Callable[[int], ClassifierMixin]] = {
    MAJORITY: lambda seed: DummyClassifier(),
    "logistic regression": lambda seed: LogisticRegression(max_iter=100),
    "nearest neighbours": lambda seed: KNeighborsClassifier(n_neighbors=5, weights="distance", algorithm="brute"),
    "extra trees": lambda seed: ExtraTreesClassifier(n_estimators=100, random_state=seed),
}
"""From a seed to each probe, unfitted. Of those that tie, the first is chosen."""


class Split(NamedTuple):
    """Rows of a block. A probe is chosen without the held-out ones, so that their error is an unbiased estimate."""

    fitting: RowNumbers
    choosing: RowNumbers
    held_out: RowNumbers

    @classmethod
    def of(cls, count: int, seed: int) -> "Split":
        """A half, a sixth and a third of `count` rows, at random."""
        order = np.random.RandomState(seed).permutation(count)
        half = count // 2
        two_thirds = 2 * count // 3
        return cls(fitting=order[:half], choosing=order[half:two_thirds], held_out=order[two_thirds:])

    @property
    def training(self) -> RowNumbers:
        """All rows but the held-out ones. The chosen probe is fitted again on these."""
        return np.concatenate([self.fitting, self.choosing])


def best_guesses(shown: NDArray[np.floating], classes: Classes, split: Split, seed: int) -> tuple[str, Classes]:
    """The name of the probe that best reads `classes` from the rows of `shown`, and its guesses for the held-out."""
    training = shown[split.training]
    is_varying = np.ptp(training, axis=0) > 0
    centred = (shown - training.mean(0))[:, is_varying]

    def guesses(name: str, fitted_on: RowNumbers, asked: RowNumbers) -> Classes:
        probe = PROBES[name](seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            probe.fit(centred[fitted_on], classes[fitted_on])
            return probe.predict(centred[asked])

    def mistakes(name: str) -> int:
        is_wrong = guesses(name, split.fitting, split.choosing) != classes[split.choosing]
        return int(np.count_nonzero(is_wrong))

    has_several_classes = np.ptp(classes[split.fitting]) > 0
    is_learnable = is_varying.any() and has_several_classes
    best = min(PROBES, key=mistakes) if is_learnable else MAJORITY
    return best, guesses(best, split.training, split.held_out)
