"""The `model` and `training` blocks of a job that trains on images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fpray.core.settings import Settings, setting
from fpray.inputs.settings import locate_data

GREY_OR_COLOUR = (1, 3)
SMALLEST_SIDE = 4
"""The architectures halve an image twice."""


@dataclass(frozen=True, kw_only=True)
class NewImageModel(Settings):
    """The `model` of a training job."""

    source: str
    """The name of an architecture."""
    input_shape: tuple[int, int, int] | None = None
    """By default the first image's."""
    fit: Literal["resize", "crop", "pad"] = "resize"
    classes: tuple[str, ...] | None = None
    """Names for the classes, where the data has none."""

    def __post_init__(self) -> None:
        if not self.input_shape:
            return
        channels, height, width = self.input_shape
        if channels not in GREY_OR_COLOUR or min(height, width) < SMALLEST_SIDE:
            raise ValueError(
                f"`input_shape` is [channels, height, width]: 1 or 3 channels, and {SMALLEST_SIDE} px or more"
            )


@dataclass(frozen=True, kw_only=True)
class Training(Settings):
    """How long and how fast a model learns, and what it is tested on."""

    epochs: int = setting(5, ge=1)
    batch_size: int = setting(128, ge=1)
    learning_rate: float | None = setting(None, gt=0)
    """Adam's rate at the peak of the schedule. By default the architecture's own."""
    test: str | None = setting(None, identity=False)
    """The source on which accuracy is measured. By default the data's test split, or a held-out tenth."""
    test_limit: int | None = setting(None, ge=1, identity=False)

    def locate(self, data: str, folder: Path) -> None:
        """Refuse the job if its data, or the data to test on, isn't there."""
        locate_data(data, folder)
        if self.test:
            locate_data(self.test, folder, "training.test")
