"""Images cut into features, and the support function that blanks the ones left out."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fpray.families.features.settings import Explaining
from fpray.models.classifier import Inputs


@dataclass(frozen=True)
class Cut:
    """A batch of images, as the network receives them."""

    x: Tensor
    """(batch, channels, height, width)"""
    baseline: Tensor
    """Like `x`."""
    segments: Tensor
    """(batch, height, width): each pixel's feature, whatever the channel."""
    n_features: Tensor
    """(batch,): superpixels differ in number. Masks and scores are padded to the widest."""

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)})

    @cached_property
    def width(self) -> int:
        return int(self.n_features.max())

    def support(self, masks: Tensor) -> Tensor:
        """The paper's s(x, I), for a mask per image, or for many masks of a single image."""
        kept = masks.gather(1, self.segments.flatten(1).expand(len(masks), -1))
        return torch.where(kept.view(-1, 1, *self.segments.shape[1:]), self.x, self.baseline)

    def pool(self, scores: Tensor) -> Tensor:
        """From a score for each channel of each pixel to their sum in each feature, on the CPU."""
        # On a GPU the order of these additions, and with it a sign near zero, would vary between runs.
        pixels = scores.detach().sum(1).flatten(1).to("cpu", torch.float64)
        return pixels.new_zeros(len(pixels), self.width).scatter_add_(1, self.segments.flatten(1).cpu(), pixels)

    def live(self) -> Tensor:
        """The features that differ from the baseline: the first mask."""
        return self.pool(self.x != self.baseline) > 0

    def shares(self) -> Tensor:
        """Each feature's share of its image's area."""
        return self.pool(torch.ones_like(self.x[:, :1])) / self.segments[0].numel()


def cut(images: Tensor, inputs: Inputs, settings: Explaining, mean: Tensor | None) -> Cut:
    """Cut images in [0, 1] once, for all steps. `mean` is the data's, by channel."""
    x, segments = inputs.normalized(images), _segments(images, settings)
    if settings.baseline == "zero":
        baseline = torch.zeros_like(x)
    else:
        baseline = inputs.normalized(_baseline(images, settings, mean))
    return Cut(x, baseline, segments, segments.flatten(1).amax(1) + 1)


def _baseline(images: Tensor, settings: Explaining, mean: Tensor | None) -> Tensor:
    if not isinstance(settings.baseline, str):
        return torch.full_like(images, settings.baseline)
    if settings.baseline == "mean":
        assert mean is not None
        return mean.to(images).view(-1, 1, 1).expand_as(images)
    from scipy.ndimage import gaussian_filter

    blurred = gaussian_filter(images.cpu().numpy(), settings.blur_sigma, axes=(2, 3))
    return torch.from_numpy(blurred).to(images)


def _segments(images: Tensor, settings: Explaining) -> Tensor:
    if settings.features == "superpixels":
        return torch.stack([_superpixels(image, settings.segments) for image in images]).to(images.device)
    size, (height, width) = settings.patch_size or 1, images.shape[2:]
    rows, columns = (torch.arange(n, device=images.device) // size for n in (height, width))
    return (rows[:, None] * (columns[-1] + 1) + columns).expand(len(images), -1, -1)


def _superpixels(image: Tensor, about: int | None) -> Tensor:
    from skimage.segmentation import quickshift, slic

    rgb = image.expand(3, -1, -1).permute(1, 2, 0).double().cpu().numpy()
    # The second is lime's own default.
    found = slic(rgb, about) if about else quickshift(rgb, kernel_size=4, max_dist=200, ratio=0.2, rng=0)
    return torch.from_numpy(np.unique(found, return_inverse=True)[1].reshape(found.shape))
