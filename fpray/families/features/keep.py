"""Which features stay, given their scores. Scores and masks are (batch, features).

A feature already at the baseline can still get a score. It never comes back, so masks only shrink,
and by Theorem 2 every recursion ends.
"""

import torch
from torch import Tensor

from fpray.families.features.explainers.settings import Explaining


def keep(scores: Tensor, live: Tensor, n_features: Tensor, settings: Explaining) -> Tensor:
    kept = _by_rule(scores, live, n_features, settings)
    return kept | spared(scores, live & ~kept, live.sum(1), settings.max_removed) if settings.max_removed else kept


def spared(scores: Tensor, leaving: Tensor, sizes: Tensor, share: float) -> Tensor:
    """Those of `leaving` that must wait for a later step. The lowest scores go first, and one always goes."""
    ranks = scores.where(leaving, torch.inf).argsort(dim=1, stable=True).argsort(1)
    return leaving & (ranks >= (sizes.double() * share + 1e-9).floor().clamp_min(1)[:, None])


def _by_rule(scores: Tensor, live: Tensor, n_features: Tensor, settings: Explaining) -> Tensor:
    if settings.keep == "positive":
        return keep_positive(scores, live)
    if settings.keep == "above-mean":
        return keep_above_mean(scores, live, n_features)
    assert settings.share is not None
    return keep_mass(scores, live, settings.share)


def keep_positive(scores: Tensor, live: Tensor) -> Tensor:
    """The features that speak for the target class."""
    return (scores > 0) & live


def keep_above_mean(scores: Tensor, live: Tensor, n_features: Tensor) -> Tensor:
    """The mean is of all features: above the mean of those that are left, none would stay in the end."""
    return (scores > (scores.sum(1) / n_features)[:, None]) & live


def keep_mass(scores: Tensor, live: Tensor, share: float) -> Tensor:
    """The fewest live features that hold `share` of their positive scores' sum. Ties go to the first."""
    ranked, order = (scores * keep_positive(scores, live)).sort(dim=1, descending=True, stable=True)
    from_here_on = ranked.flip(1).cumsum(1).flip(1)
    needed = from_here_on > (1 - share) * from_here_on[:, :1]
    return torch.zeros_like(live).scatter_(1, order, needed)
