"""Inputs cut into features, and the support function that blanks the ones left out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

NO_FEATURE = -1
"""In `segments`, a place that is in no feature. It equals its baseline, and its score counts for nothing."""


@dataclass(frozen=True)
class Cut:
    """A batch of inputs, as the network receives them. A place is a pixel, a token or a column."""

    x: Tensor
    """(batch, channels, *places)"""
    baseline: Tensor
    """Like `x`. Where it equals `x`, as at a special token, nothing can be removed."""
    segments: Tensor
    """(batch, *places): each place's feature, whatever the channel. A special token has `NO_FEATURE`."""
    n_features: Tensor
    """(batch,): superpixels and words differ in number. Masks and scores are padded to the widest.

    It is on the CPU, so that no step has to wait for a GPU to learn a mask's size.
    """
    has_featureless_places: bool
    """May any place be in no feature?"""
    contrasted: Tensor | None = None
    """(batch,): the class that each baseline was chosen to stand against, where it depends on one."""

    @classmethod
    def of(cls, x: Tensor, baseline: Tensor, segments: Tensor) -> Self:
        """The cut whose features are numbered from 0 in `segments`."""
        n_features = segments.flatten(1).amax(1).cpu() + 1
        return cls(x, baseline, segments, n_features, bool((segments == NO_FEATURE).any()))

    def __getitem__(self, rows: Tensor | slice) -> Self:
        n_features = self.n_features[rows]

        def select(tensor: Tensor) -> Tensor:
            is_shared_by_all_rows = tensor.stride(0) == 0
            if is_shared_by_all_rows:  # It is a view, and stays one.
                return tensor[:1].expand(len(n_features), *tensor.shape[1:])
            return tensor[rows]

        return replace(
            self,
            x=select(self.x),
            baseline=select(self.baseline),
            segments=select(self.segments),
            n_features=n_features,
            contrasted=None if self.contrasted is None else self.contrasted[rows],
        )

    @cached_property
    def width(self) -> int:
        """The most features that an input has."""
        return int(self.n_features.max())

    @cached_property
    def finest(self) -> bool:
        """Is every place a feature of its own?"""
        return int(self.n_features.min()) == self.segments[0].numel()

    @property
    def numbered(self) -> Tensor:
        """`segments` with 0 for `NO_FEATURE`, to mask by. That does no harm, as those places equal their baseline."""
        return self.segments.clamp_min(0) if self.has_featureless_places else self.segments

    def spread(self, masks: Tensor) -> Tensor:
        """From (rows, features) to (rows, 1, *places)."""
        kept = masks.to(self.x.device)
        if not self.finest:
            feature_of_place = self.numbered.flatten(1).expand(len(masks), -1)
            kept = kept.gather(1, feature_of_place)
        return kept.reshape(-1, 1, *self.segments.shape[1:])

    def support(self, masks: Tensor) -> Tensor:
        """The paper's s(x, I), for a mask per input, or for many masks of a single input."""
        return torch.where(self.spread(masks), self.x, self.baseline)

    def pool(self, scores: Tensor) -> Tensor:
        """From a score for each channel of each place to their sum in each feature, on the CPU."""
        if scores.shape[1] > 1:
            scores = scores.sum(1)
        # On a GPU the order of the next additions, and with it a sign near zero, would vary between runs.
        by_place = scores.detach().flatten(1).to("cpu", torch.float64)
        if self.finest:
            return by_place
        segments = self.segments.flatten(1).cpu()
        if self.has_featureless_places:
            by_place = by_place.masked_fill(segments == NO_FEATURE, 0)
            segments = segments.clamp_min(0)
        by_feature = by_place.new_zeros(len(by_place), self.width)
        return by_feature.scatter_add_(1, segments, by_place)

    def live(self) -> Tensor:
        """The features that differ from the baseline: the first mask."""
        are_both_gaps = self.x.isnan() & self.baseline.isnan()
        return self.pool((self.x != self.baseline) & ~are_both_gaps) > 0

    def sizes(self) -> Tensor:
        """How many places each feature has."""
        return self.pool(torch.ones_like(self.x[:, :1]))
