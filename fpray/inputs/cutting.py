"""How an input is cut into features, and what stands in for a removed one. Nothing here imports torch."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

Features = Literal["pixels", "patches", "superpixels", "words", "columns"]
Baseline = Literal["zero", "mean", "blur", "contrast", "mask", "median"] | float | dict[str, object]
"""A number is a pixel value. A mapping is a row of a table, by column name."""

IMAGE_FEATURES: tuple[Features, ...] = ("pixels", "patches", "superpixels")
TEXT_FEATURES: tuple[Features, ...] = ("words",)
TABLE_FEATURES: tuple[Features, ...] = ("columns",)


class Grain(Enum):
    """How fine the features are that suit an explainer. A medium chooses its default from that."""

    FINE = auto()
    """It scores all features at once, so there can be any number."""
    COARSE = auto()
    """It switches features off in turn, so there must be few."""
    SEGMENTED = auto()
    """There must be few, and they should follow the input's own outlines."""


@dataclass(frozen=True, kw_only=True)
class Cutting:
    """The keys of a job's `explainer` block that a medium reads. That block says what each means."""

    features: Features | None = None
    patch_size: int | None = None
    segments: int | None = None
    baseline: Baseline | None = None
    blur_sigma: float | None = None
    channel_means: tuple[float, ...] | None = None
    """For `baseline: mean`. No job sets it: the medium learns it from the data."""
