"""SHAP without a gradient, by shap's own kernel and tree explainers."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.core.global_seeds import seeded
from fpray.core.work import Failure
from fpray.families.features.explainers.base import Explainer, OneByOne, Query, denoised, probabilities, responses
from fpray.models.classifiers.classifier import Classifier


class KernelShap(OneByOne):
    """A table's probability, against its background rows. Otherwise the logit, against the baseline."""

    needs_gradient = False

    def passes(self, n_features: int) -> int:
        rows = self.settings.background if self.settings.features == "columns" else 1
        return min(2 ** min(n_features, 30), self.settings.samples + 2 * n_features) * rows

    def check(self, query: Query) -> None:
        """Its scores add up by construction, and are finite where the model's outputs are."""

    def score(self, query: Query) -> Tensor:
        from shap import KernelExplainer

        finite = True

        def outputs(rows: NDArray[Any]) -> NDArray[Any]:
            nonlocal finite
            if self.settings.features == "columns":
                found = probabilities(self.model.logits(query.cut.x.new_tensor(rows)[:, None]))[:, int(query.target)]
            else:
                found = responses(self.model, query, rows > 0, Tensor.cpu)
            finite &= bool(found.isfinite().all())
            return found.nan_to_num(0, 0, 0).numpy()

        if self.settings.features == "columns":
            x, background = (
                t[:, 0].cpu().double().numpy() for t in (query.x, self.given.backgrounds[self.settings.background])
            )
        else:
            x, background = query.masks.cpu().double().numpy(), np.zeros(query.masks.shape)
        count = self.settings.samples + 2 * query.cut.width
        with seeded(query.seeds[0]), warnings.catch_warnings(action="ignore"):
            # By default it would keep ten features, and set the other scores to zero.
            values = KernelExplainer(outputs, background).shap_values(x[0], nsamples=count, l1_reg=False, silent=True)
        return denoised(torch.from_numpy(values).flatten(), self.model.dtype) * (1 if finite else torch.nan)


class Trees:
    """shap's tree explainer, on ranks.

    It rounds thresholds to float32, and a value that lies on one then goes down the wrong branch. A rank can't.
    """

    def __init__(self, model: Classifier, background: NDArray[Any]) -> None:
        from shap import TreeExplainer, maskers

        net: Any = model.net
        masker = maskers.Independent(background, len(background))
        self.library = TreeExplainer(net.estimator(), masker, feature_perturbation="interventional")
        trees, self.borders = self.library.model, []
        for column in range(background.shape[1]):
            splits = (trees.children_left >= 0) & (trees.features == column)
            borders, ranks = np.unique(trees.thresholds[splits], return_inverse=True)
            self.borders.append(borders)
            trees.thresholds[splits] = ranks + 0.5
        self.library.data = self.ranked(background)

    def ranked(self, rows: NDArray[Any]) -> NDArray[Any]:
        columns = zip(self.borders, rows.astype(self.library.model.input_dtype).T, strict=True)
        return np.where(np.isnan(rows), np.nan, np.stack([np.searchsorted(*pair) for pair in columns], 1))

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        """(rows, columns), and then the classes unless it is a booster of two, which has the second's log-odds."""
        return self.library.shap_values(self.ranked(rows), check_additivity=False)


class TreeShap(Explainer):
    """Exact, against the background rows. It explains what the trees add up: a forest's probability, or log-odds."""

    needs_gradient = False

    @cached_property
    def trees(self) -> Trees:
        return Trees(self.model, self.given.backgrounds[self.settings.background][:, 0].cpu().numpy())

    def passes(self, n_features: int) -> int:
        return self.settings.background

    def check(self, query: Query) -> None:
        if not suits_trees(self.model, query.x[:, 0].cpu().numpy()):
            self.refuse("can't read this model as trees that give its outputs", "Use `algorithm: kernel`.")

    def scores(self, query: Query) -> Tensor:
        values = torch.from_numpy(self.trees(query.x[:, 0].cpu().numpy()))
        values = values if values.ndim == 3 else torch.stack([-values, values], 2)
        return denoised(values[torch.arange(len(values)), :, query.target.cpu()], torch.float64)


def suits_trees(model: Classifier, rows: NDArray[Any]) -> bool:
    """Do the tree explainer's scores add up to what the model really predicts? With categorical splits they don't."""
    net: Any = model.net
    if (
        not hasattr(net, "estimator")
        or any(net.layout.texts)
        or np.any(getattr(net.estimator(), "is_categorical_", False))
    ):
        return False
    rows = rows[[not isinstance(model.medium.decode(row), Failure) for row in rows]]
    try:
        with warnings.catch_warnings(action="ignore"):
            trees = Trees(model, net.layout.typical[None])
            raw = torch.from_numpy(trees(rows).sum(1) + trees.library.expected_value).double()
    except Exception:  # shap has no single way to say that it doesn't know a model.
        return False
    raw = raw if raw.ndim == 2 else torch.stack([0 * raw, raw], 1)
    truth = probabilities(model.logits(torch.from_numpy(rows)[:, None]))
    return any(torch.allclose(found, truth, atol=1e-5) for found in (raw, raw.softmax(1)))
