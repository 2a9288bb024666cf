"""Which features stay, given their scores. Scores and masks are (batch, features), and `live` is the mask so far.

A feature already at the baseline can still get a score. It never comes back, so masks only shrink,
and by Theorem 2 every recursion ends.
"""

import torch
from torch import Tensor

from fpray.families.features.explainers.settings import Explaining

ROUNDING = 1e-9
"""A share of a count may come out just under the whole number that it is, as 0.29 * 100 does."""


def keep(scores: Tensor, live: Tensor, n_features: Tensor, settings: Explaining) -> Tensor:
    """The next mask, by the settings `keep` and `max_removed`."""
    kept = _by_rule(scores, live, n_features, settings)
    if settings.max_removed is None:
        return kept
    leaving = live & ~kept
    return kept | _spared(scores, leaving, live.count_nonzero(1), settings.max_removed)


def _by_rule(scores: Tensor, live: Tensor, n_features: Tensor, settings: Explaining) -> Tensor:
    if settings.keep == "positive":
        return keep_positive(scores, live)
    if settings.keep == "above-mean":
        return keep_above_mean(scores, live, n_features)
    assert settings.share is not None
    return keep_mass(scores, live, settings.share)


def keep_positive(scores: Tensor, live: Tensor) -> Tensor:
    """The live features that speak for the target class."""
    return (scores > 0) & live


def keep_above_mean(scores: Tensor, live: Tensor, n_features: Tensor) -> Tensor:
    """The live features that score above the mean of all. Above the mean of the live ones, none would stay for good."""
    means = scores.sum(1) / n_features
    return (scores > means[:, None]) & live


def keep_mass(scores: Tensor, live: Tensor, share: float) -> Tensor:
    """The fewest live features that hold `share` of their positive scores' sum. Ties go to the first."""
    masses = scores.where(keep_positive(scores, live), 0)
    best_first, order = masses.sort(dim=1, descending=True, stable=True)
    mass_from_here_on = best_first.flip(1).cumsum(1).flip(1)
    total = mass_from_here_on[:, :1]
    is_needed = mass_from_here_on > (1 - share) * total
    return torch.zeros_like(live).scatter_(1, order, is_needed)


def _spared(scores: Tensor, leaving: Tensor, n_live: Tensor, max_removed: float) -> Tensor:
    """Those of `leaving` that must wait for a later step. The lowest scores go first, and one always goes."""
    n_removed = (n_live.double() * max_removed + ROUNDING).floor().clamp_min(1)
    worst_first = scores.where(leaving, torch.inf).argsort(dim=1, stable=True)
    ranks = worst_first.argsort(1)
    return leaving & (ranks >= n_removed[:, None])
