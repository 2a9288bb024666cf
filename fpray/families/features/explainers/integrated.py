"""Integrated gradients (Sundararajan et al., 2017), along the line from the job's baseline."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fpray.families.features.explainers.base import OneByOne, Query


class IntegratedGradients(OneByOne):
    @cached_property
    def rule(self) -> tuple[Tensor, Tensor]:
        """Gauss-Legendre's points in [0, 1], and their weights."""
        points, weights = np.polynomial.legendre.leggauss(self.settings.samples)
        return torch.from_numpy((points + 1) / 2), torch.from_numpy(weights / 2)

    def promised_sum(self, query: Query) -> Tensor:
        return self.change_from_baseline(query)

    def score(self, query: Query) -> Tensor:
        start = query.cut.baseline
        line = query.x - start
        points, weights = (values.to(line).view(-1, *[1] * (line.ndim - 1)) for values in self.rule)
        gradients = self.model.gradients(start + points * line, query.target.expand(len(points)))
        return query.cut.pool((weights * gradients).sum(0) * line)[0]


class CaptumIntegratedGradients(IntegratedGradients):
    def score(self, query: Query) -> Tensor:
        from captum import attr

        explainer = attr.IntegratedGradients(lambda x: self.model.net(x.clone()))
        scores = explainer.attribute(
            query.x,
            query.cut.baseline,
            query.target,
            n_steps=self.settings.samples,
            internal_batch_size=self.model.batch_size,
        )
        return query.cut.pool(scores)[0]
