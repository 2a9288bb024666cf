"""Whether an explainer points at the same features on another model."""

import numpy as np

from fpray.families.features.explainers.base import Explainer
from fpray.families.features.explainers.settings import Explaining
from fpray.families.features.verdict.explained import Explained
from fpray.families.lift import agreement

FEWEST_TO_TELL_A_REVERSAL = 5
"""Among fewer features, two orders are often each other's reverse by chance."""


def agreement_with(explainer: Explainer[Explaining], one: Explained) -> float | None:
    """Of the stored first mask and as many of this explainer's best features. None if it puts them in no order.

    Masks would not do: a fixed picture times the model's confidence gives another mask for every model.
    """
    scores = one.first_scores(explainer)[one.live]
    if not np.isfinite(scores).all() or np.ptp(scores) == 0:
        return None

    first = one.first[one.live]
    ranks = one.best_first(scores).argsort()
    of_the_best = agreement(first, ranks < np.count_nonzero(first))
    if len(first) < FEWEST_TO_TELL_A_REVERSAL:
        return of_the_best
    # A fixed picture times a negative logit is that picture still.
    of_the_worst = agreement(first, ranks >= np.count_nonzero(~first))
    return max(of_the_best, of_the_worst)
