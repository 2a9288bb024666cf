"""Exact SHAP values for a model made of decision trees, by shap's own TreeExplainer."""

import warnings
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fpray.core.work import Failure
from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import BackgroundKey, Explainer, Query
from fpray.families.features.explainers.responses import denoised, probabilities
from fpray.families.features.explainers.shap_internals import Floats, RankedTrees
from fpray.inputs.table.medium import TableMedium
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.tabular import Estimator

PROBABILITY_TOLERANCE = 1e-5


class TreeShap(Explainer[blocks.Shap]):
    """Explains what the trees add up, against the background rows: a forest's probability, or a booster's log-odds."""

    needs_gradient = False

    @cached_property
    def _trees_by_class(self) -> dict[int | None, RankedTrees]:
        return {}

    def _trees(self, contrasted: int | None) -> RankedTrees:
        """With the background of the inputs whose baseline stands against this class."""
        if contrasted not in self._trees_by_class:
            net = self.model.net
            assert isinstance(net, Estimator), "`check` refuses any other model"
            background = self.given.backgrounds[BackgroundKey(self.settings.background, contrasted)]
            self._trees_by_class[contrasted] = RankedTrees(net.estimator(), _rows(background))
        return self._trees_by_class[contrasted]

    def passes(self, n_features: int) -> int:
        return self.settings.background

    def check(self, query: Query) -> None:
        if not suits_trees(self.model, _rows(query.x)):
            self.refuse("can't read this model as trees that give its outputs", "Use `algorithm: kernel`.")

    def scores(self, query: Query) -> Tensor:
        x = query.x
        scores = torch.zeros(len(x), query.cut.width, dtype=torch.float64)
        classes = query.contrasted
        for contrasted in set(classes):
            rows = [row for row, its_class in enumerate(classes) if its_class == contrasted]
            scores[rows] = self._scores(self._trees(contrasted), x[rows], query.target[rows])
        return scores

    def _scores(self, trees: RankedTrees, x: Tensor, target: Tensor) -> Tensor:
        values = torch.from_numpy(trees.shap_values(_rows(x)))
        has_one_output = values.ndim == 2
        if has_one_output:  # What speaks for the second class speaks against the first.
            values = torch.stack([-values, values], 2)
        scores = values[torch.arange(len(values)), :, target.cpu()]
        return denoised(scores, torch.float64)


def suits_trees(model: Classifier, rows: Floats) -> bool:
    """Do the tree explainer's scores for these rows add up to what the model really predicts?"""
    net = model.net
    medium = model.medium
    if not isinstance(net, Estimator) or not isinstance(medium, TableMedium):
        return False
    # With categorical splits they don't. Only some of scikit-learn's estimators can have any, and have this attribute.
    splits_categories = np.any(getattr(net.estimator(), "is_categorical_", False))
    if splits_categories or any(medium.layout.texts):
        return False

    is_usable = [not isinstance(medium.decode(row), Failure) for row in rows]
    rows = rows[is_usable]
    try:
        with warnings.catch_warnings(action="ignore"):
            trees = RankedTrees(net.estimator(), medium.layout.typical[None])
            sums = torch.from_numpy(trees.shap_values(rows).sum(1) + trees.expected_value).double()
    except Exception:  # shap has no single way to say that it doesn't know a model.
        return False
    return _match(sums, probabilities(model.logits(torch.from_numpy(rows)[:, None])))


def _match(sums: Tensor, predicted: Tensor) -> bool:
    """Are these sums the predicted probabilities, as a forest's are, or their logits, as a booster's are?"""
    has_one_output = sums.ndim == 1
    if has_one_output:  # It is the second class's log-odds.
        sums = torch.stack([torch.zeros_like(sums), sums], 1)
    readings = (sums, sums.softmax(1))
    return any(torch.allclose(reading, predicted, atol=PROBABILITY_TOLERANCE) for reading in readings)


def _rows(x: Tensor) -> Floats:
    """From a batch as the network receives it, to (rows, columns)."""
    return x[:, 0].cpu().numpy()
