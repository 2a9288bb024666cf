from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor

from fpray.core.errors import JobError
from fpray.core.work import Columns, Record
from fpray.families.features.explainers.settings import Explaining
from fpray.inputs.cut import Cut
from fpray.models.classifiers.classifier import Classifier

Draw = Callable[[int, str], list[Any]]
"""From a count and a purpose, to a seeded sample of the source's stored inputs."""


class Room(NamedTuple):
    """How an input may be perturbed. Each broadcasts to it."""

    unit: Tensor
    """What the network sees of a change of 1, in the user's units. Zero where a value can't move."""
    low: Tensor
    high: Tensor


@dataclass(frozen=True)
class Medium(ABC):
    settings: Explaining
    title: ClassVar[str]
    features: ClassVar[tuple[str, ...]]
    baselines: ClassVar[tuple[str, ...]]
    """The first is the default."""
    explainers: ClassVar[tuple[str, ...]]
    """Those that work on it, beside `random` and the user's own."""
    columns: ClassVar[dict[str, Columns]]

    @classmethod
    def resolve(cls, given: Explaining, model: Classifier) -> Explaining:
        """The settings with the defaults that depend on the input written out."""
        for key, choices in {"features": cls.features, "baseline": cls.baselines}.items():
            value = getattr(given, key)
            if value is not None and ("a number" if isinstance(value, float) else value) not in choices:
                raise JobError(f"explainer.{key}: for {cls.title}, choose from: {', '.join(choices)}.")
        for part in given.parts:
            if part.name not in (*cls.explainers, "random", "custom"):
                raise JobError(f"explainer.name: for {cls.title}, choose from: {', '.join(cls.explainers)}, random.")
        baseline: Any = cls.baselines[0] if given.baseline is None else given.baseline
        features: Any = given.features or cls.features[0]
        try:
            return replace(given, baseline=baseline, features=features)
        except ValueError as error:
            raise JobError(f"explainer: {error}.") from None

    def fitted(self, model: Classifier, draw: Draw) -> Self:
        """With whatever it has to learn from the data."""
        return self

    @abstractmethod
    def cut(self, model: Classifier, inputs: Sequence[Any]) -> Cut:
        """Decoded inputs of one shape, cut once for all steps."""

    def shares(self, cut: Cut) -> Tensor:
        """Each feature's share of its input."""
        return (cut.sizes() > 0).double() / cut.n_features.cpu()[:, None]

    @abstractmethod
    def room(self, model: Classifier, x: Tensor) -> Room: ...

    @abstractmethod
    def natural(self, model: Classifier, given: Any, x: Tensor, mask: Any) -> Any:
        """A state as its owner would write it, for a property of theirs."""

    @abstractmethod
    def describe(self, model: Classifier, given: Any, cut: Cut, row: int, trace: Record, steps: list[Record]) -> None:
        """Add this medium's columns."""

    def sample(self, model: Classifier, cut: Cut, row: int) -> Record | None:
        """What a picture needs, beyond the trace and its steps."""
        return None
