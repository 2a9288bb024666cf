"""Integrated gradients (Sundararajan et al., 2017), along the line from the job's baseline."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import PASSES_PER_GRADIENT, OneByOne, Query, per_row


class Quadrature(NamedTuple):
    """Points in [0, 1], and their weights in an integral over that interval."""

    points: Tensor
    weights: Tensor


class IntegratedGradientsExplainer(OneByOne[blocks.IntegratedGradients]):
    """The gradient's integral by Gauss-Legendre's rule, times the input's difference from the baseline."""

    @cached_property
    def quadrature(self) -> Quadrature:
        """Gauss-Legendre's, moved from [-1, 1]."""
        points, weights = np.polynomial.legendre.leggauss(self.settings.samples)
        return Quadrature(torch.from_numpy((points + 1) / 2), torch.from_numpy(weights / 2))

    def passes(self, n_features: int) -> int:
        return PASSES_PER_GRADIENT * self.settings.samples

    def promised_sum(self, query: Query) -> Tensor:
        return self.change_from_baseline(query)

    def score(self, query: Query) -> Tensor:
        start = query.cut.baseline
        line = query.x - start
        along = per_row(self.quadrature.points, line)
        weights = per_row(self.quadrature.weights, line)
        gradients = self.model.gradients(start + along * line, query.target.expand(len(along)))
        mean_gradient = (weights * gradients).sum(0)
        return query.cut.pool(mean_gradient * line)[0]


class CaptumIntegratedGradients(IntegratedGradientsExplainer):
    """The same by captum itself, for `engine: reference`."""

    def score(self, query: Query) -> Tensor:
        from captum import attr

        library = attr.IntegratedGradients(lambda x: self.model.net(x.clone()))
        by_place = library.attribute(
            query.x,
            query.cut.baseline,
            query.target,
            n_steps=self.settings.samples,
            internal_batch_size=self.model.batch_size,
        )
        return query.cut.pool(by_place)[0]
