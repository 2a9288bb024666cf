"""SHAP without a gradient, by shap's own KernelExplainer."""

import warnings

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.core.global_seeds import seeded
from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import BackgroundKey, OneByOne, Query
from fpray.families.features.explainers.responses import denoised, probabilities, responses

COALITIONS_PER_FEATURE = 2
"""Beyond the job's `samples`: the feature alone, and all but it."""
MOST_FEATURES_TO_ENUMERATE = 30
"""With more, there are far more coalitions than any job samples."""

Vectors = NDArray[np.float64]
"""(vectors, features): what shap perturbs. They are a table's rows, or else masks with 1 for a feature that stays."""


class KernelShap(OneByOne[blocks.Shap]):
    """Explains a table's probability, against its background rows. Otherwise the logit, against the baseline."""

    needs_gradient = False

    @property
    def _has_table(self) -> bool:
        return self.settings.features == "columns"

    def _n_coalitions(self, n_features: int) -> int:
        return self.settings.samples + COALITIONS_PER_FEATURE * n_features

    def passes(self, n_features: int) -> int:
        all_coalitions = 2 ** min(n_features, MOST_FEATURES_TO_ENUMERATE)
        passes_per_coalition = self.settings.background if self._has_table else 1
        return min(all_coalitions, self._n_coalitions(n_features)) * passes_per_coalition

    def check(self, query: Query) -> None:
        """Its scores add up by construction, and are finite where the model's outputs are."""

    def score(self, query: Query) -> Tensor:
        from shap import KernelExplainer

        all_finite = True

        def finite_outputs(vectors: Vectors) -> NDArray[np.float64]:
            nonlocal all_finite
            outputs = self._outputs(query, vectors)
            if not outputs.isfinite().all():
                all_finite = False
            return outputs.nan_to_num(nan=0, posinf=0, neginf=0).numpy()

        (explained,) = self._explained(query)
        n_coalitions = self._n_coalitions(query.cut.width)
        with seeded(query.seeds[0]), warnings.catch_warnings(action="ignore"):
            library = KernelExplainer(finite_outputs, self._background(query))
            # With its default `l1_reg` it would keep ten features, and set the other scores to zero.
            values = library.shap_values(explained, nsamples=n_coalitions, l1_reg=False, silent=True)

        scores = torch.from_numpy(values).flatten()
        if not all_finite:
            return torch.full_like(scores, torch.nan)
        return denoised(scores, self.model.dtype)

    def _explained(self, query: Query) -> Vectors:
        vectors = query.x[:, 0] if self._has_table else query.masks
        return vectors.cpu().double().numpy()

    def _background(self, query: Query) -> Vectors:
        if not self._has_table:
            return np.zeros(query.masks.shape)
        rows = self.given.backgrounds[BackgroundKey(self.settings.background, query.contrasted[0])][:, 0]
        return rows.cpu().double().numpy()

    def _outputs(self, query: Query, vectors: Vectors) -> Tensor:
        if not self._has_table:
            return responses(self.model, query, vectors > 0, to_outputs=Tensor.cpu)
        x = query.cut.x.new_tensor(vectors)[:, None]
        return probabilities(self.model.logits(x))[:, int(query.target)]
