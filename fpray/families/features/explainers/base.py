from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from fpray.errors import JobError, describe
from fpray.families.features.cut import Cut
from fpray.models.classifier import Classifier


@dataclass(frozen=True)
class Query:
    """States to explain: why does each of these masked images speak for its target class?"""

    cut: Cut
    masks: Tensor
    target: Tensor
    seeds: Sequence[int]
    """One for each input and the same at every step, which makes a sampling explainer a function."""
    memory: dict[int, Any] = field(default_factory=dict)
    """By seed, what an explainer cares to remember from an input's previous step."""

    @property
    def x(self) -> Tensor:
        return self.cut.support(self.masks)

    def singly(self) -> Iterator["Query"]:
        for i in range(len(self.seeds)):
            row, cut = slice(i, i + 1), self.cut[i : i + 1]
            yield Query(cut, self.masks[row, : cut.width], self.target[row], self.seeds[row], self.memory)


@dataclass
class Explainer(ABC):
    model: Classifier
    settings: Any
    background: Tensor | None = None
    """A sample of the data as the network receives it, if the settings ask for one."""

    @property
    def passes(self) -> int:
        """About how many forward passes one explanation costs."""
        return 3 * getattr(self.settings, "samples", 1)

    def check(self, query: Query) -> None:
        """Refuse a model that this explainer would get wrong. By default, one that gives no gradient."""
        try:
            self.model.gradients(query.x, query.target)
        except RuntimeError as error:
            raise JobError(
                f"explainer.name: {self.settings.name} needs the model's gradient, which failed with "
                f"{describe(error)} `lime` needs none."
            ) from error

    @abstractmethod
    def scores(self, query: Query) -> Tensor:
        """(batch, `query.cut.width`) in float64 on the CPU, and zero where an image has fewer features."""


class OneByOne(Explainer):
    """An explainer for which a single image is batch enough."""

    @abstractmethod
    def score(self, query: Query) -> Tensor:
        """(features,) for a query of one image."""

    def scores(self, query: Query) -> Tensor:
        found = [self.score(single) for single in query.singly()]
        return torch.stack([pad(scores, (0, query.cut.width - len(scores))) for scores in found])
