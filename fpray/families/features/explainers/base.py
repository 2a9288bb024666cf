"""What every feature explainer is asked, what it answers, and how it is checked against a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from fpray.core.errors import JobError, describe
from fpray.families.features.explainers.settings import Explaining
from fpray.inputs.cut import Cut
from fpray.models.classifiers.classifier import Classifier

PASSES_PER_GRADIENT = 3
"""A forward and a backward pass together cost about so many forward ones."""
EXACT_SUM_TOLERANCE = 0.002
"""The share by which scores may miss their promised sum, where only rounding should part the two."""
ROUGH_SUM_TOLERANCE = 0.25
"""The same, where the scores are an approximation."""

ItsSettings = TypeVar("ItsSettings", bound=Explaining, covariant=True)


@dataclass(frozen=True)
class Query:
    """States to explain: why does each of these masked inputs speak for its target class?"""

    cut: Cut
    masks: Tensor
    target: Tensor
    seeds: Sequence[int]
    """One for each input and the same at every step, which makes a sampling explainer a function."""
    memory: dict[Hashable, Any] = field(default_factory=dict)
    """What explainers remember from an input's earlier steps, under any target. Each key begins with its seed."""
    logits: list[Tensor] = field(default_factory=list)
    """An explainer that has computed the model's logits for the whole batch may leave them here, to save a pass."""

    @property
    def x(self) -> Tensor:
        """The masked inputs, as the network receives them."""
        return self.cut.support(self.masks)

    @property
    def contrasted(self) -> list[int | None]:
        """For each input, the class that its baseline stands against, if any. It need not be the target."""
        if self.cut.contrasted is None:
            return [None] * len(self.seeds)
        return self.cut.contrasted.tolist()

    def singly(self) -> Iterator["Query"]:
        """A query for each input, whose mask has no padding."""
        for number in range(len(self.seeds)):
            row = slice(number, number + 1)
            cut = self.cut[row]
            yield Query(cut, self.masks[row, : cut.width], self.target[row], self.seeds[row], self.memory)


class BackgroundKey(NamedTuple):
    """Which sample of the background data an explainer wants."""

    size: int
    without_class: int | None = None
    """The model puts none of the sample in this class."""


class Given(NamedTuple):
    """What the plan has fetched for the explainers that ask for it."""

    backgrounds: Mapping[BackgroundKey, Tensor]
    """Samples of the background data, as the network receives it."""
    functions: Mapping[str, Callable[..., Any]]
    """The user's own explainers, by their `source`."""


@dataclass
class Explainer(ABC, Generic[ItsSettings]):
    """Scores each feature of a masked input by how much it speaks for the target class."""

    model: Classifier
    settings: ItsSettings
    given: Given

    @abstractmethod
    def scores(self, query: Query) -> Tensor:
        """(batch, `query.cut.width`) in float64 on the CPU, and zero where an input has fewer features."""

    def passes(self, n_features: int) -> int:
        """About how many forward passes one explanation costs."""
        return PASSES_PER_GRADIENT

    @property
    def needs_gradient(self) -> bool:
        """Must the model be differentiable?"""
        return True

    def promised_sum(self, query: Query) -> Tensor | None:
        """What each input's scores should add up to, if the method makes such a promise."""
        return None

    @property
    def sum_is_exact(self) -> bool:
        """Does the method keep `promised_sum` up to rounding?"""
        return False

    def trial(self) -> "Explainer[Explaining]":
        """An explainer that shows the same faults as this one, for less work."""
        return self

    def check(self, query: Query) -> None:
        """Refuse a model that this explainer would get wrong."""
        if self.needs_gradient and not self.model.differentiable:
            self.refuse("needs the model's gradient, and it has none", "`lime` needs none.")
        try:
            scores = self.trial().scores(query)
        except JobError:
            raise
        except Exception as error:
            self.refuse(f"failed on this model with {describe(error).rstrip('.')}")
        if not scores.isfinite().all(1).any():
            self.refuse("gives scores that are not finite on this model")
        self._check_sums(query, scores)

    def _check_sums(self, query: Query, scores: Tensor) -> None:
        promised = self.promised_sum(query)
        if promised is None:
            return
        finite = scores.isfinite().all(1)
        sums = scores.sum(1)[finite]
        promised = promised.cpu().double()[finite]
        logits = self.model.logits(query.x).cpu()[finite]
        # A sum near zero is held to the logits' scale.
        scale = promised.abs().maximum(logits.std(1))
        errors = (sums - promised).abs() / scale

        worst = errors.argmax()
        fault = f"gives scores that add up to {sums[worst]:.4g}, where they should to {promised[worst]:.4g}"
        if self.sum_is_exact:
            if errors.max() > EXACT_SUM_TOLERANCE:
                fix = "It has no rule for one of the model's operations, such as a product or layer norm."
                self.refuse(fault, f"{fix} `integrated-gradients` works.")
        elif errors.min() > ROUGH_SUM_TOLERANCE:  # All must miss, as one input may lie on a steep spot.
            self.refuse(fault, "Raise its samples, if it has any, or use `lime`.")

    def change_from_baseline(self, query: Query) -> Tensor:
        """How far each input's target logit lies above that of its baseline. Several methods promise this sum."""
        change = self.model.logits(query.x) - self.model.logits(query.cut.baseline)
        return of_target(change, query.target)

    def refuse(self, fault: str, fix: str = "`lime` works on any model.") -> NoReturn:
        """Refuse the job. `fault` continues a sentence that begins with the explainer's title."""
        raise JobError(f"explainer.name: {self.settings.title} {fault}. {fix}")


class OneByOne(Explainer[ItsSettings]):
    """An explainer that takes its inputs in turn, because the work for one already fills a batch."""

    @abstractmethod
    def score(self, query: Query) -> Tensor:
        """(features,) for a query of one input."""

    def scores(self, query: Query) -> Tensor:
        rows = []
        for single in query.singly():
            row = self.score(single)
            rows.append(pad(row, (0, query.cut.width - len(row))))
        return torch.stack(rows)


def of_target(outputs: Tensor, target: Tensor) -> Tensor:
    """From (batch, classes) to (batch,): each row's output for its own target class."""
    return outputs.gather(1, target[:, None])[:, 0]


def per_row(factors: Tensor, like: Tensor) -> Tensor:
    """A factor for each row of a tensor such as `like`: of its type, on its device, and shaped to multiply it."""
    trailing_axes = (1,) * (like.ndim - 1)
    return factors.to(like).view(-1, *trailing_axes)
