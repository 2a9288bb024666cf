"""Images, as pixels, patches or superpixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from fpray.core.errors import JobError
from fpray.core.work import Columns, Failure, Record
from fpray.families.features.explainers.settings import Explaining
from fpray.inputs.cut import Cut
from fpray.inputs.image.decoding import Floats, to_png
from fpray.inputs.medium import Draw, Medium, Room
from fpray.models.classifiers.classifier import Classifier

SMALL = 64
"""Up to this many pixels a side, lime's own segmentation finds just a handful of features."""
MEAN_SAMPLE = 1000


@dataclass(frozen=True)
class Images(Medium):
    mean: Floats | None = None
    """The data's, by channel."""
    title = "images"
    features = ("pixels", "patches", "superpixels")
    baselines = ("zero", "mean", "blur", "a number")
    explainers = ("lime", "shap", "lrp", "integrated-gradients", "captum")
    columns: ClassVar[dict[str, Columns]] = {"samples": {"image": bytes, "baseline": bytes}}

    @classmethod
    def resolve(cls, given: Explaining, model: Classifier) -> Explaining:
        sides = model.inputs.shape[1:]
        small = max(sides) <= SMALL
        coarse = "superpixels" if given.name == "lime" and not small else "patches"
        implied = "patches" if given.patch_size else "superpixels" if given.segments else None
        features = given.features or implied or (coarse if given.perturbs else "pixels")
        defaults: dict[str, Any] = {
            "features": features,
            "patch_size": (4 if small else 16) if features == "patches" else None,
            "segments": 50 if features == "superpixels" and small else None,
            "blur_sigma": min(sides) / 8 if given.baseline == "blur" else None,
        }
        unset = {key: value for key, value in defaults.items() if getattr(given, key) is None}
        return super().resolve(replace(given, **unset), model)

    def fitted(self, model: Classifier, draw: Draw) -> Self:
        if self.settings.baseline != "mean":
            return self
        images = map(model.inputs.decode, draw(MEAN_SAMPLE, "mean"))
        if not (means := [image.mean((1, 2), dtype=np.float64) for image in images if not isinstance(image, Failure)]):
            raise JobError("data.source: none of the images drawn for the mean can be read.")
        return replace(self, mean=np.mean(means, axis=0))

    def cut(self, model: Classifier, inputs: Sequence[Floats]) -> Cut:
        images = torch.from_numpy(np.stack(inputs)).to(model.device, model.dtype)
        x, zero = model.inputs.normalized(images), self.settings.baseline == "zero"
        baseline = x.new_zeros(1).expand_as(x) if zero else model.inputs.normalized(self._baseline(images))
        return Cut.of(x, baseline, self._segments(images))

    def _baseline(self, images: Tensor) -> Tensor:
        if isinstance(self.settings.baseline, float):
            return torch.full_like(images, self.settings.baseline)
        if self.mean is not None:
            return images.new_tensor(self.mean).view(-1, 1, 1).expand_as(images)
        from scipy.ndimage import gaussian_filter

        blurred = gaussian_filter(images.cpu().numpy(), self.settings.blur_sigma, axes=(2, 3))
        return torch.from_numpy(blurred).to(images)

    def _segments(self, images: Tensor) -> Tensor:
        if self.settings.features == "superpixels":
            return torch.stack([_superpixels(image, self.settings.segments) for image in images]).to(images.device)
        size, (height, width) = self.settings.patch_size or 1, images.shape[2:]
        rows, columns = (torch.arange(n, device=images.device) // size for n in (height, width))
        return (rows[:, None] * (columns[-1] + 1) + columns).expand(len(images), -1, -1)

    def shares(self, cut: Cut) -> Tensor:
        return cut.sizes() / cut.segments[0].numel()

    def room(self, model: Classifier, x: Tensor) -> Room:
        black, white = (model.inputs.normalized(x.new_full((x.shape[1], 1, 1), value)) for value in (0, 1))
        return Room(white - black, black, white)

    def natural(self, model: Classifier, given: Floats, x: Tensor, mask: Any) -> Tensor:
        return model.inputs.pixels(x)

    def describe(
        self, model: Classifier, given: Floats, cut: Cut, row: int, trace: Record, steps: list[Record]
    ) -> None:
        if self.settings.features == "superpixels":
            trace["segments"] = cut.segments[row].flatten().cpu().numpy()

    def sample(self, model: Classifier, cut: Cut, row: int) -> Record:
        image, baseline = (to_png(model.inputs.pixels(x[row]).cpu().numpy()) for x in (cut.x, cut.baseline))
        return {"image": image, "baseline": baseline}


def _superpixels(image: Tensor, about: int | None) -> Tensor:
    from skimage.segmentation import quickshift, slic

    rgb = image.expand(3, -1, -1).permute(1, 2, 0).double().cpu().numpy()
    # The second is lime's own default.
    found = slic(rgb, about) if about else quickshift(rgb, kernel_size=4, max_dist=200, ratio=0.2, rng=0)
    return torch.from_numpy(np.unique(found, return_inverse=True)[1].reshape(found.shape))
