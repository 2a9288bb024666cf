"""shap's TreeExplainer still keeps its trees where fpray changes them, and still reads them from there."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from fpray.families.features.explainers.shap_internals import RankedTrees

MOVED = "shap has changed a private part of its TreeExplainer. Mend explainers/shap_internals.py."


def test_ranked_trees_give_the_shapley_values_of_a_sum_of_two_steps():
    # The thresholds are 15 and -150. Any rank lies below the first and above the second, so if only the rows,
    # the background or the thresholds were ranked, some would go down the wrong branch.
    rows = np.array([[10.0, -200.0], [10.0, -100.0], [20.0, -200.0], [20.0, -100.0]])
    steps = np.array([[0.0, 0.0], [0.0, 2.0], [8.0, 0.0], [8.0, 2.0]])
    tree = DecisionTreeRegressor().fit(rows, steps.sum(1))
    try:
        trees = RankedTrees(tree, rows)
        values = trees.shap_values(rows)
    except (AttributeError, TypeError, ValueError) as error:
        pytest.fail(f"{MOVED} {error!r}")
    np.testing.assert_allclose(values, steps - steps.mean(0), err_msg=MOVED)
    np.testing.assert_allclose(trees.expected_value, steps.sum(1).mean(), err_msg=MOVED)
