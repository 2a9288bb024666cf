"""Scores that know nothing of the model: what any real explainer has to beat."""

import numpy as np
import torch
from torch import Tensor

from fpray.core.seeds import derive
from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import Explainer, Query

CHANCE_OF_NEGATIVE = 0.5


class RandomExplainer(Explainer[blocks.Random]):
    """Uniform scores round zero, which depend on the input's seed and on its mask."""

    needs_gradient = False

    def scores(self, query: Query) -> Tensor:
        masks = query.masks.cpu().numpy()
        scores = np.zeros((len(query.seeds), query.cut.width))
        for row, n_features in enumerate(query.cut.n_features.tolist()):
            # Seeded by the input alone, the second step would keep just what the first one kept.
            mask_seed = derive(np.packbits(masks[row, :n_features]).tobytes())
            stream = np.random.default_rng([query.seeds[row], mask_seed])
            scores[row, :n_features] = stream.random(n_features) - CHANCE_OF_NEGATIVE
        return torch.from_numpy(scores)
