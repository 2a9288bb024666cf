from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from fpray.core.errors import JobError, describe
from fpray.inputs.cut import Cut
from fpray.models.classifiers.classifier import Classifier

ROUGHLY, EXACTLY = 0.25, 0.002
WORKING = "`lime` works on any model."


@dataclass(frozen=True)
class Query:
    """States to explain: why does each of these masked inputs speak for its target class?"""

    cut: Cut
    masks: Tensor
    target: Tensor
    seeds: Sequence[int]
    """One for each input and the same at every step, which makes a sampling explainer a function."""
    memory: dict[Any, Any] = field(default_factory=dict)
    """By seed, what an explainer cares to remember from an input's previous step."""
    logits: list[Tensor] = field(default_factory=list)
    """Where an explainer whose work includes the model's logits for the whole batch may leave them."""

    @property
    def x(self) -> Tensor:
        return self.cut.support(self.masks)

    def singly(self) -> Iterator["Query"]:
        for i in range(len(self.seeds)):
            row, cut = slice(i, i + 1), self.cut[i : i + 1]
            yield Query(cut, self.masks[row, : cut.width], self.target[row], self.seeds[row], self.memory)


class Given(NamedTuple):
    """What the plan has fetched for the explainers that ask for it."""

    backgrounds: Mapping[int, Tensor]
    """Samples of the data as the network receives it, by their size."""
    functions: Mapping[str, Any]


@dataclass
class Explainer(ABC):
    model: Classifier
    settings: Any
    given: Given

    @property
    def needs_gradient(self) -> bool:
        return True

    @property
    def exact(self) -> bool:
        """Does it keep `promised_sum` up to rounding?"""
        return False

    def passes(self, n_features: int) -> int:
        """About how many forward passes one explanation costs."""
        return 3 * getattr(self.settings, "samples", 1)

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
        if not (finite := scores.isfinite().all(1)).any():
            self.refuse("gives scores that are not finite on this model")
        if (promised := self.promised_sum(query)) is not None:
            found, promised = scores.sum(1)[finite], promised.cpu().double()[finite]
            logits = self.model.logits(query.x).cpu()[finite]
            # A sum near zero is held to the logits' scale.
            off = (found - promised).abs() / promised.abs().maximum(logits.std(1))
            if self.exact:
                wrong, fix = (
                    off.max() > EXACTLY,
                    "It misses an operation that is no module. `integrated-gradients` works.",
                )
            else:  # One input may lie on a steep spot.
                wrong, fix = off.min() > ROUGHLY, "Raise its samples, if it has any, or use `lime`."
            if wrong:
                i = off.argmax()
                self.refuse(f"gives scores that add up to {found[i]:.4g}, where they should to {promised[i]:.4g}", fix)

    def trial(self) -> "Explainer":
        """One that shows the same faults, for less work."""
        return self

    def promised_sum(self, query: Query) -> Tensor | None:
        """What each input's scores add up to, where the method says."""
        return None

    def change_from_baseline(self, query: Query) -> Tensor:
        change = self.model.logits(query.x) - self.model.logits(query.cut.baseline)
        return change.gather(1, query.target[:, None])[:, 0]

    def with_samples(self, most: int) -> "Explainer":
        return replace(self, settings=replace(self.settings, samples=min(most, self.settings.samples)))

    def refuse(self, fault: str, fix: str = WORKING) -> NoReturn:
        title = getattr(self.settings, "method", None) or getattr(self.settings, "source", self.settings.name)
        raise JobError(f"explainer.name: {title} {fault}. {fix}")

    @abstractmethod
    def scores(self, query: Query) -> Tensor:
        """(batch, `query.cut.width`) in float64 on the CPU, and zero where an input has fewer features."""


class OneByOne(Explainer):
    """An explainer for which a single input is batch enough."""

    @abstractmethod
    def score(self, query: Query) -> Tensor:
        """(features,) for a query of one input."""

    def scores(self, query: Query) -> Tensor:
        found = [self.score(single) for single in query.singly()]
        return torch.stack([pad(scores, (0, query.cut.width - len(scores))) for scores in found])


def responses(model: Classifier, query: Query, masks: NDArray[np.bool_], of: Callable[[Tensor], Tensor]) -> Tensor:
    """The target's output for one input under each mask, where `of` makes outputs from logits.

    Masks that differ only in features that are gone give one input, within a step and across steps.
    """
    masks = masks & query.masks.cpu().numpy()
    known, keys = query.memory.setdefault((query.seeds[0], of), {}), list(map(bytes, np.packbits(masks, axis=1)))
    if new := {key: i for i, key in enumerate(keys) if key not in known}:
        batches = torch.from_numpy(masks[list(new.values())]).split(model.batch_size)
        found = of(torch.cat([model.logits(query.cut.support(batch)) for batch in batches]))
        known.update(zip(new, found[:, int(query.target)].tolist(), strict=True))
    return torch.tensor([known[key] for key in keys], dtype=torch.float64)


def probabilities(logits: Tensor) -> Tensor:
    # In float32 a confident model gives exactly 1 for every sample, and every score would be zero.
    return logits.cpu().double().softmax(1)


def denoised(scores: Tensor, dtype: torch.dtype) -> Tensor:
    """A regression gives a feature that the model never reads a score of rounding's size, and of either sign."""
    rounding = (1e-9 if dtype == torch.float64 else 1e-5) * scores.abs().amax(-1, keepdim=True)
    return scores.where(~(scores.abs() <= rounding), 0)
