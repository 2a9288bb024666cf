"""LIME (Ribeiro et al., 2016): a weighted ridge regression from random masks to the class's probability."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import OneByOne, Query
from fpray.families.features.explainers.responses import probabilities, responses

RIDGE = 1.0
"""The penalty of lime's own regression."""
TRIAL_SAMPLES = 4
LARGEST_REMEMBERED_DESIGN = 100_000
"""In samples times features. A batch holds that many floats for each of its inputs."""


class Design(NamedTuple):
    """All of one input's regression that doesn't depend on the model."""

    masks: NDArray[np.bool_]
    """(samples, features), with the untouched input first."""
    regression: Tensor
    """(features, samples): the matrix that takes the responses to the scores."""


class LimeExplainer(OneByOne[blocks.Lime]):
    """Draws the masks that the lime library would, and solves the regression once for all steps."""

    needs_gradient = False

    def passes(self, n_features: int) -> int:
        return self.settings.samples

    def trial(self) -> Self:
        cheaper = replace(self.settings, samples=min(TRIAL_SAMPLES, self.settings.samples))
        return type(self)(self.model, cheaper, self.given)

    def score(self, query: Query) -> Tensor:
        design = self._design(query)
        y = responses(self.model, query, design.masks, probabilities)
        # Less y[0], so that a constant y gives scores of exactly zero, not the signs of rounding.
        return design.regression @ (y - y[0])

    def _design(self, query: Query) -> Design:
        """An input's masks are the same at every step, and so is the regression on them."""
        seed = query.seeds[0]
        key = (seed, self.settings.samples, self.settings.kernel_width)
        if remembered := query.memory.get(key):
            return remembered

        draw = _draw_for_words if self.settings.features == "words" else _draw_by_coin
        masks = draw(np.random.RandomState(seed), self.settings.samples, query.cut.width)
        design = Design(masks, _regression(masks, self.settings.kernel_width))
        if masks.size <= LARGEST_REMEMBERED_DESIGN:
            query.memory[key] = design
        return design


def _draw_by_coin(stream: np.random.RandomState, n_samples: int, n_features: int) -> NDArray[np.bool_]:
    """As lime does for images: a fair coin decides on each feature."""
    masks = stream.randint(0, 2, (n_samples, n_features)).astype(bool)
    masks[0] = True
    return masks


def _draw_for_words(stream: np.random.RandomState, n_samples: int, n_words: int) -> NDArray[np.bool_]:
    """As lime does for text: first how many words go, and then which."""
    masks = np.ones((n_samples, n_words), bool)
    removed_counts = stream.randint(1, n_words + 1, n_samples - 1)
    for row, n_removed in enumerate(removed_counts, 1):
        masks[row, stream.choice(n_words, n_removed, replace=False)] = False
    return masks


def _regression(masks: NDArray[np.bool_], kernel_width: float) -> Tensor:
    """Ridge regression in closed form, in which a mask weighs more the more it keeps."""
    z = torch.from_numpy(masks).double()
    distances = 1 - z.mean(1).sqrt()  # The cosine distance from the mask of all ones.
    weights = torch.exp(-((distances / kernel_width) ** 2) / 2)
    root_weights = weights.sqrt()

    # With z centred, the intercept takes the responses' mean by itself.
    mean = weights @ z / weights.sum()
    z = (z - mean) * root_weights[:, None]

    # Both forms give the same matrix. The one with the smaller system is solved.
    n_samples, n_features = z.shape
    ridge = RIDGE * torch.eye(min(n_samples, n_features), dtype=z.dtype)
    if n_features <= n_samples:
        return torch.linalg.solve(z.T @ z + ridge, z.T) * root_weights
    return torch.linalg.solve(z @ z.T + ridge, z).T * root_weights
