"""Images, as pixels, patches or superpixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from fpray.core.errors import JobError
from fpray.core.rows import Integers, Mask
from fpray.core.work import Failure
from fpray.inputs.cut import Cut
from fpray.inputs.cutting import IMAGE_FEATURES, Cutting, Features, Grain
from fpray.inputs.image.decoding import Fit, Floats, Shape, decode, to_picture, to_png
from fpray.inputs.image.patches import patch_numbers
from fpray.inputs.image.settings import Normalize
from fpray.inputs.medium import ContinuousMedium, Description, Draw, OtherBaseline, Places, Room, Snapshot

LARGEST_SMALL_SIDE = 64
"""Up to this many pixels a side, lime's own segmentation finds just a handful of features."""
SMALL_IMAGE_PATCH = 4
LARGE_IMAGE_PATCH = 16
SMALL_IMAGE_SUPERPIXELS = 50
BLUR_SHARE_OF_SIDE = 1 / 8
IMAGES_FOR_MEAN = 1000
PLACES_PER_SIDE = 8
SECOND_DONORS_SHARE = 0.3
LIMES_QUICKSHIFT = {"kernel_size": 4, "max_dist": 200, "ratio": 0.2}


@dataclass(frozen=True)
class ImageMedium(ContinuousMedium[Floats]):
    """A decoded image is (channels, height, width) in [0, 1]. It is normalized on its way to the network."""

    shape: Shape
    fit: Fit = "resize"
    normalize: Normalize | None = None
    preprocess: Callable[[Image], Tensor] | None = None
    """A published model's own way from a picture to `shape`, in [0, 1]. It takes the place of `fit`."""

    title = "images"
    features = IMAGE_FEATURES
    baselines = ("zero", "mean", "blur")
    other_baseline = OtherBaseline(float, "a number")
    described_by = ("segments",)
    blank_is_filled = False  # On a black background, the donor would be drawn around any mask and drown it.
    pictured = True

    @property
    def identity(self) -> str:
        return f"Inputs(shape={self.shape!r}, fit={self.fit!r}, normalize={self.normalize!r})"

    def decode(self, stored: Any) -> Floats | Failure:
        if self.preprocess is None:
            return decode(stored, self.shape, self.fit)
        image = decode(stored, None, self.fit)
        if isinstance(image, Failure):
            return image
        picture = to_picture(image).convert("RGB")
        return self.preprocess(picture).numpy()

    def batch_title(self, x: Tensor) -> str:
        return f"`model.input_shape` {list(x.shape[1:])}"

    def normalized(self, images: Tensor) -> Tensor:
        """From images in [0, 1] to what the network receives."""
        if self.normalize is None:
            return images
        return (images - _by_channel(self.normalize.mean, images)) / _by_channel(self.normalize.std, images)

    def pixels(self, x: Tensor) -> Tensor:
        """From what the network receives back to images in [0, 1]."""
        if self.normalize is None:
            return x
        return x * _by_channel(self.normalize.std, x) + _by_channel(self.normalize.mean, x)

    @property
    def is_small(self) -> bool:
        return max(self.shape[1:]) <= LARGEST_SMALL_SIDE

    def with_defaults(self, cutting: Cutting, grain: Grain) -> Cutting:
        features = cutting.features or self._default_features(cutting, grain)
        cutting = replace(cutting, features=features)
        if features == "patches" and cutting.patch_size is None:
            cutting = replace(cutting, patch_size=SMALL_IMAGE_PATCH if self.is_small else LARGE_IMAGE_PATCH)
        if features == "superpixels" and cutting.segments is None and self.is_small:
            cutting = replace(cutting, segments=SMALL_IMAGE_SUPERPIXELS)
        if cutting.baseline == "blur" and cutting.blur_sigma is None:
            cutting = replace(cutting, blur_sigma=min(self.shape[1:]) * BLUR_SHARE_OF_SIDE)
        return super().with_defaults(cutting, grain)

    def _default_features(self, cutting: Cutting, grain: Grain) -> Features:
        if cutting.patch_size:
            return "patches"
        if cutting.segments:
            return "superpixels"
        if grain is Grain.FINE:
            return "pixels"
        if grain is Grain.SEGMENTED and not self.is_small:
            return "superpixels"
        return "patches"

    def fitted(self, cutting: Cutting, draw: Draw) -> Cutting:
        if cutting.baseline != "mean":
            return cutting
        images = self.decodable(draw(IMAGES_FOR_MEAN, "mean"))
        if not images:
            raise JobError("data.source: none of the images drawn for the mean can be read.")
        image_means = [image.mean((1, 2), dtype=np.float64) for image in images]
        return replace(cutting, channel_means=tuple(np.mean(image_means, axis=0).tolist()))

    def cut(self, inputs: Sequence[Floats], cutting: Cutting, device: str, dtype: torch.dtype) -> Cut:
        images = torch.from_numpy(np.stack(inputs)).to(device, dtype)
        x = self.normalized(images)
        if cutting.baseline == "zero":  # That is zero for the network, whatever colour it stands for.
            baseline = x.new_zeros(1).expand_as(x)
        else:
            baseline = self.normalized(_baseline_images(images, cutting))
        return Cut.of(x, baseline, _segments(images, cutting))

    def received(self, inputs: Sequence[Floats], device: str, dtype: torch.dtype) -> Tensor:
        return self.normalized(torch.from_numpy(np.stack(inputs)).to(device, dtype))

    def filling(self, decoded: Floats, donor: Floats, second_donor: Floats) -> Floats:
        """The donor, faded a little towards a second one.

        At full strength its own evidence would tie with the input's. A mask would then win by its stray pixels, which
        damage the donor, and would beat the mask that holds exactly the input's evidence.
        """
        return (1 - SECOND_DONORS_SHARE) * donor + SECOND_DONORS_SHARE * second_donor

    def ring(self, live: Mask, cutting: Cutting) -> Integers:
        """Strips of equal length from top to bottom, each from left to right. Where all is live, those are the rows."""
        features = np.flatnonzero(live)
        if cutting.features == "superpixels" or not live.any():
            return features
        n_columns = ceil(self.shape[2] / (cutting.patch_size or 1))
        rows, columns = np.divmod(features, n_columns)
        strip_length = len(features) // len(np.unique(rows))
        strips = np.arange(len(features)) // strip_length
        return features[np.lexsort((columns, strips))]

    def places(self, decoded: Floats, segments: Tensor) -> Places:
        """The squares of a coarse grid."""
        _, height, width = self.shape
        side = ceil(max(height, width) / PLACES_PER_SIDE)
        names = []
        for top in range(0, height, side):
            for left in range(0, width, side):
                bottom = min(top + side, height) - 1
                right = min(left + side, width) - 1
                names.append(f"rows {top} to {bottom}, columns {left} to {right}")
        return Places(names, patch_numbers(height, width, side).flatten(), segments.flatten().cpu().numpy())

    def shares(self, cut: Cut) -> Tensor:
        n_pixels = cut.segments[0].numel()
        return cut.sizes() / n_pixels

    def natural(self, decoded: Floats, x: Tensor, mask: Mask) -> Tensor:
        return self.pixels(x)

    def describe(self, decoded: Floats, cutting: Cutting, segments: Tensor) -> Description:
        if cutting.features != "superpixels":
            return Description()
        return Description(segments=segments.flatten().cpu().numpy())

    def snapshot(self, x: Tensor, baseline: Tensor) -> Snapshot:
        return Snapshot(self.png(x), self.png(baseline))

    def png(self, x: Tensor) -> bytes:
        """One image, from what the network receives."""
        return to_png(self.pixels(x).cpu().numpy())

    def room(self, x: Tensor) -> Room:
        one_pixel = (x.shape[1], 1, 1)
        black = self.normalized(x.new_zeros(one_pixel))
        white = self.normalized(x.new_ones(one_pixel))
        return Room(unit=white - black, low=black, high=white)

    def shifted(self, decoded: Floats, change: Tensor) -> Floats:
        pixel_change = change / self.room(change).unit
        return decoded + pixel_change[0].cpu().numpy().astype(decoded.dtype)

    def vectors(self, x: Tensor) -> Tensor:
        return (x / self.room(x).unit).flatten(1).cpu()


def _by_channel(values: Sequence[float] | float, like: Tensor) -> Tensor:
    return like.new_tensor(values).view(-1, 1, 1)


def _baseline_images(images: Tensor, cutting: Cutting) -> Tensor:
    if isinstance(cutting.baseline, float):
        return torch.full_like(images, cutting.baseline)
    if cutting.channel_means is not None:
        return _by_channel(cutting.channel_means, images).expand_as(images)
    from scipy.ndimage import gaussian_filter

    blurred = gaussian_filter(images.cpu().numpy(), cutting.blur_sigma, axes=(2, 3))
    return torch.from_numpy(blurred).to(images)


def _segments(images: Tensor, cutting: Cutting) -> Tensor:
    """(batch, height, width): each pixel's feature."""
    if cutting.features == "superpixels":
        return torch.stack([_superpixels(image, cutting.segments) for image in images]).to(images.device)
    n_images, _, height, width = images.shape
    patches = patch_numbers(height, width, cutting.patch_size or 1)
    return torch.from_numpy(patches).to(images.device).expand(n_images, -1, -1)


def _superpixels(image: Tensor, about_how_many: int | None) -> Tensor:
    from skimage.segmentation import quickshift, slic

    rgb = image.expand(3, -1, -1).permute(1, 2, 0).double().cpu().numpy()
    labels = slic(rgb, about_how_many) if about_how_many else quickshift(rgb, rng=0, **LIMES_QUICKSHIFT)
    _, numbered_from_zero = np.unique(labels, return_inverse=True)
    return torch.from_numpy(numbered_from_zero.reshape(labels.shape))
