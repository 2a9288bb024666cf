"""SHAP by expected gradients (Erion et al., 2021), which is what shap's GradientExplainer computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from fpray.core.global_seeds import seeded
from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import PASSES_PER_GRADIENT, BackgroundKey, OneByOne, Query, per_row

TRIAL_SAMPLES = 2
REMEMBERED_DRAWS = 1024
"""An input's draws are the same at every step, so those of so many inputs are kept."""


class LinePoints(NamedTuple):
    """Points on lines from the background to an input. Each field has an entry for each point."""

    starts: Tensor
    """The row of the background at which its line starts."""
    along: Tensor
    """How far along the line it lies, from 0 to 1."""


class ShapExplainer(OneByOne[blocks.Shap]):
    """The mean, over random points on lines from the background to the input, of the gradient times the line."""

    def background(self, query: Query) -> Tensor:
        """The sample that a query of one input is explained against, as the network receives it."""
        return self.given.backgrounds[BackgroundKey(self.settings.background, query.contrasted[0])]

    def passes(self, n_features: int) -> int:
        return PASSES_PER_GRADIENT * self.settings.samples

    def trial(self) -> Self:
        cheaper = replace(self.settings, samples=min(TRIAL_SAMPLES, self.settings.samples))
        return type(self)(self.model, cheaper, self.given)

    def score(self, query: Query) -> Tensor:
        x = query.x
        background = self.background(query)
        drawn = _draw(query.seeds[0], self.settings.samples, len(background))
        batches_of_starts = drawn.starts.to(x.device).split(self.model.batch_size)
        batches_of_along = per_row(drawn.along, x).split(self.model.batch_size)

        total = torch.zeros_like(x)
        for starts, along in zip(batches_of_starts, batches_of_along, strict=True):
            # The steps work in place where they can, because new tensors of this size are slow to make.
            points = background.index_select(0, starts)
            lines = x - points
            points.addcmul_(lines, along)
            gradients = self.model.gradients(points, query.target.expand(len(points)))
            total += gradients.mul_(lines).sum(0)
        return query.cut.pool(total / self.settings.samples)[0]


@lru_cache(maxsize=REMEMBERED_DRAWS)
def _draw(seed: int, n_samples: int, n_background: int) -> LinePoints:
    """The points that shap would draw, in its order."""
    stream = np.random.RandomState(seed)
    starts = []
    along = []
    for _ in range(n_samples):
        starts.append(stream.randint(n_background))
        along.append(stream.uniform())
    return LinePoints(torch.tensor(starts), torch.tensor(along, dtype=torch.float64))


class TargetLogit(nn.Module):
    """GradientExplainer has no fixed target, so it gets a model with no other output."""

    def __init__(self, net: nn.Module, target: int) -> None:
        super().__init__()
        self.net = net
        self.target = target

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x.clone())[:, self.target, None]


class LibraryShap(ShapExplainer):
    """The same by shap itself, for `engine: reference`."""

    def score(self, query: Query) -> Tensor:
        from shap import GradientExplainer

        seed = query.seeds[0]
        library = GradientExplainer(TargetLogit(self.model.net, int(query.target)), self.background(query))
        # It lays its samples out in torch's default dtype, and reseeds NumPy globally.
        with _default_dtype(self.model.dtype), seeded(seed):
            by_output = library.shap_values(query.x, nsamples=self.settings.samples, rseed=seed)
        return query.cut.pool(torch.from_numpy(by_output[..., 0]))[0]


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
