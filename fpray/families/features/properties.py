"""The properties of section 2.1.3, which look at a state's surroundings."""

from dataclasses import dataclass
from typing import Literal

from fpray.core.settings import setting
from fpray.families.features.rows import FeatureStep
from fpray.recursion.properties import Property

REFUTED = "refuted"
NONE_FOUND = "no counterexample found"


@dataclass(frozen=True, kw_only=True)
class Robust(Property[FeatureStep]):
    """The state's prediction is the same throughout a ball. A search can refute that, and never prove it."""

    name: Literal["robust"]
    radius: float = setting(gt=0)
    """In pixel values, which run from 0 to 1, or in each column's standard deviations."""
    p: Literal[1, 2, "inf"] = "inf"
    samples: int = setting(32, ge=0)
    steps: int = setting(10, ge=1)
    """Of the gradient attack, towards each of the three nearest classes."""
    observes = ("robustness", "counterexample_class")

    def holds(self, step: FeatureStep, first: FeatureStep) -> bool:
        return step.robustness == NONE_FOUND


@dataclass(frozen=True, kw_only=True)
class Stable(Property[FeatureStep]):
    """The explainer keeps much the same features of a state, when those are a little noisy."""

    name: Literal["stable"]
    noise: float = setting(0.01, gt=0)
    """A standard deviation, in the units of `Robust.radius`."""
    samples: int = setting(3, ge=1)
    jaccard: float = setting(0.8, gt=0, le=1)
    observes = ("stability",)

    def holds(self, step: FeatureStep, first: FeatureStep) -> bool:
        return step.stability is not None and step.stability >= self.jaccard
