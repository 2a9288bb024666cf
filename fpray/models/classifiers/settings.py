"""The `model` block of a job for a classifier."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fpray.core.settings import Settings, setting
from fpray.inputs.image.settings import Normalize
from fpray.models.locate import HUB_PREFIX, local_path, locate_model

TIMM_PREFIX = "timm:"


@dataclass(frozen=True, kw_only=True)
class ImageModel(Settings):
    """A model of images, and how an image is prepared for it."""

    source: str = setting(identity=False, min_length=1)
    """A folder from `fpray train`, or `file.py:function`."""
    input_shape: tuple[int, int, int] | None = None
    """Channels, height and width. Needed with `file.py:function` only."""
    normalize: Normalize | None = None
    fit: Literal["resize", "crop", "pad", "own"] | None = None
    """How an image is brought to `input_shape`. By default as in training, a hub model's `own` way, or `resize`."""
    classes: tuple[str, ...] | None = None
    """The names of the outputs, to match labels that are names."""
    dtype: Literal["float32", "float64"] = "float32"
    """`float64` shows whether a result hangs on rounding. Half precision changes nearly every mask."""

    def __post_init__(self) -> None:
        if self.input_shape and min(self.input_shape) < 1:
            raise ValueError("`input_shape` must be above zero in every dimension")


@dataclass(frozen=True, kw_only=True)
class TableModel(Settings):
    """A classifier of a table's rows, and the columns that it reads."""

    source: str = setting(identity=False, min_length=1)
    """`file.py:function`, for a torch module or any object with `predict_proba`."""
    columns: tuple[str, ...] | None = None
    """The model's inputs, in its order. By default those it was fitted on, or else all but the label."""
    categorical: tuple[str, ...] | None = None
    """Columns of numbers that stand for categories. Columns of text always do."""
    classes: tuple[str, ...] | None = None
    dtype: Literal["float32", "float64"] = "float32"


@dataclass(frozen=True, kw_only=True)
class AnyClassifier(ImageModel, TableModel):
    """A classifier of images, text or tables. Its source may also be `timm:NAME`, `hf:NAME` or transformers' folder."""

    revision: str | None = setting(None, identity=False)
    """A branch, tag or commit on the hub. The commit that it stands for is recorded."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.revision is not None and not self.on_hub:
            raise ValueError("`revision` has an effect only on a model from the hub")

    @property
    def on_hub(self) -> bool:
        """Is the source a name on the hub, and not a path?"""
        return self.source.startswith((TIMM_PREFIX, HUB_PREFIX))

    def locate(self, folder: Path) -> None:
        """Refuse a source that is a path with no model at it."""
        if self.on_hub:
            return
        is_from_transformers = (local_path(self.source, folder) / "config.json").is_file()
        if not is_from_transformers:
            locate_model(self.source, folder)
