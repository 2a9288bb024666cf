"""All that fpray uses of shap's private parts: the arrays in which its TreeExplainer holds the trees.

`test_shap_internals.py` fails when shap changes any of it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
BETWEEN_RANKS = 0.5


class RankedTrees:
    """shap's tree explainer, with every threshold and every value replaced by its rank among its column's thresholds.

    shap rounds thresholds to float32, and a value that lies on one then goes down the wrong branch. A rank can't.
    """

    def __init__(self, estimator: Any, background: Floats) -> None:
        from shap import TreeExplainer, maskers

        masker = maskers.Independent(background, max_samples=len(background))
        self._library = TreeExplainer(estimator, masker, feature_perturbation="interventional")
        self._thresholds = [self._rank_thresholds(column) for column in range(background.shape[1])]
        self._library.data = self._ranked(background)

    @property
    def expected_value(self) -> Floats:
        """The trees' mean output over the background. With a row's values, it adds up to that row's output."""
        return self._library.expected_value

    def shap_values(self, rows: Floats) -> Floats:
        """(rows, columns, classes). A booster of two classes gives (rows, columns), for the second's log-odds."""
        return self._library.shap_values(self._ranked(rows), check_additivity=False)

    def _rank_thresholds(self, column: int) -> Floats:
        """Put ranks in the place of this column's thresholds, and return those in ascending order."""
        trees = self._library.model
        is_split = trees.children_left >= 0
        splits_column = is_split & (trees.features == column)
        thresholds, ranks = np.unique(trees.thresholds[splits_column], return_inverse=True)
        trees.thresholds[splits_column] = ranks + BETWEEN_RANKS
        return thresholds

    def _ranked(self, rows: Floats) -> Floats:
        """For each value, how many of its column's thresholds lie below it. A missing value stays one."""
        as_trees_read_them = rows.astype(self._library.model.input_dtype)
        ranks = []
        for thresholds, values in zip(self._thresholds, as_trees_read_them.T, strict=True):
            ranks.append(np.searchsorted(thresholds, values))
        return np.where(np.isnan(rows), np.nan, np.stack(ranks, 1))
