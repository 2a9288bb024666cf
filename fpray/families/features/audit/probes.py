"""Definitions 4 and 5: the functions t and s, which guess the model's class from a part of the input."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

Classes = NDArray[np.int64]
Features = NDArray[np.floating]
MAJORITY = "majority"
PROBES: dict[str, Callable[[int], Any]] = {
    MAJORITY: lambda seed: DummyClassifier(),
    "logistic regression": lambda seed: LogisticRegression(max_iter=100),
    "nearest neighbours": lambda seed: KNeighborsClassifier(5, weights="distance", algorithm="brute"),
    "extra trees": lambda seed: ExtraTreesClassifier(100, random_state=seed),
}
"""Of those that tie, the first is chosen."""


class Split(NamedTuple):
    """Rows of a block. A probe is chosen without the held-out ones, so that their error is an unbiased estimate."""

    fitting: NDArray[np.int64]
    choosing: NDArray[np.int64]
    held_out: NDArray[np.int64]

    @classmethod
    def of(cls, count: int, seed: int) -> "Split":
        return cls(*np.split(np.random.RandomState(seed).permutation(count), [count // 2, 2 * count // 3]))

    @property
    def training(self) -> NDArray[np.int64]:
        return np.concatenate([self.fitting, self.choosing])


def best_guesses(shown: Features, classes: Classes, split: Split, seed: int) -> tuple[str, Classes]:
    """The best probe's name, and its guesses for the held-out rows."""
    known = shown[split.training]
    shown = (shown - known.mean(0))[:, np.ptp(known, axis=0) > 0]

    def guesses(probe: str, training: NDArray[np.int64], asked: NDArray[np.int64]) -> Classes:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return PROBES[probe](seed).fit(shown[training], classes[training]).predict(shown[asked])

    def mistakes(probe: str) -> int:
        return int((guesses(probe, split.fitting, split.choosing) != classes[split.choosing]).sum())

    learnable = shown.size and np.ptp(classes[split.fitting])
    best = min(PROBES, key=mistakes) if learnable else MAJORITY
    return best, guesses(best, split.training, split.held_out)
