"""SHAP by expected gradients (Erion et al., 2021), which is what shap's GradientExplainer computes."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from fpray.core.global_seeds import seeded
from fpray.families.features.explainers.base import Explainer, OneByOne, Query


@lru_cache(maxsize=1024)
def draws(seed: int, samples: int, n_background: int) -> tuple[Tensor, Tensor]:
    """For each sample a background image, and how far along the line from it to the input. In shap's order."""
    stream = np.random.RandomState(seed)
    picks, along = zip(*((stream.randint(n_background), stream.uniform()) for _ in range(samples)), strict=True)
    return torch.tensor(picks), torch.tensor(along, dtype=torch.float64)


class Shap(OneByOne):
    @property
    def background(self) -> Tensor:
        return self.given.backgrounds[self.settings.background]

    def trial(self) -> Explainer:
        return self.with_samples(2)

    def score(self, query: Query) -> Tensor:
        x, size = query.x, self.model.batch_size
        picks, along = draws(query.seeds[0], self.settings.samples, len(self.background))
        total = torch.zeros_like(x)
        for some, t in zip(picks.split(size), along.view(-1, *[1] * (x.ndim - 1)).split(size), strict=True):
            start = self.background.index_select(0, some.to(x.device))
            line = x - start
            points = start.addcmul_(line, t.to(x))
            total += self.model.gradients(points, query.target.expand(len(t))).mul_(line).sum(0)
        return query.cut.pool(total / len(picks))[0]


class OneClass(nn.Module):
    """GradientExplainer has no fixed target, so it gets a model with no other output."""

    def __init__(self, net: nn.Module, target: int) -> None:
        super().__init__()
        self.net, self.target = net, target

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x.clone())[:, self.target, None]


class LibraryShap(Shap):
    def score(self, query: Query) -> Tensor:
        from shap import GradientExplainer

        explainer = GradientExplainer(OneClass(self.model.net, int(query.target)), self.background)
        # It reseeds NumPy globally, and lays its samples out in torch's default dtype.
        dtype = torch.get_default_dtype()
        try:
            torch.set_default_dtype(self.model.dtype)
            with seeded(query.seeds[0]):
                values = explainer.shap_values(query.x, nsamples=self.settings.samples, rseed=query.seeds[0])
        finally:
            torch.set_default_dtype(dtype)
        return query.cut.pool(torch.from_numpy(values[..., 0]))[0]
