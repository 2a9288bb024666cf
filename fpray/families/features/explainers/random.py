"""Scores that know nothing of the model: what any real explainer has to beat."""

import numpy as np
import torch
from torch import Tensor

from fpray.core.seeds import derive
from fpray.families.features.explainers.base import Explainer, Query


class Random(Explainer):
    needs_gradient = False

    def scores(self, query: Query) -> Tensor:
        masks, scores = query.masks.cpu().numpy(), np.zeros((len(query.seeds), query.cut.width))
        for row, (seed, n) in enumerate(zip(query.seeds, query.cut.n_features.tolist(), strict=True)):
            # Seeded by the input alone, the second step would keep just what the first one kept.
            stream = np.random.default_rng([seed, derive(np.packbits(masks[row, :n]).tobytes())])
            scores[row, :n] = stream.random(n) - 0.5
        return torch.from_numpy(scores)
