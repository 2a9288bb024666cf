import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fpray.data.settings import locate_data
from fpray.errors import JobError
from fpray.settings import Settings, setting

CARD, WEIGHTS = "model.json", "model.safetensors"
"""The files of a model folder."""


@dataclass(frozen=True, kw_only=True)
class Normalize(Settings):
    """The network receives `(image - mean) / std`. One value, or one for each channel."""

    mean: tuple[float, ...] | float
    std: tuple[float, ...] | float

    def __post_init__(self) -> None:
        if min(self.std if isinstance(self.std, tuple) else [self.std], default=0) <= 0:
            raise ValueError("`std` must be above zero")


@dataclass(frozen=True, kw_only=True)
class ImageModel(Settings):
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
    """Of images, text or tables. Its source may also be `timm:NAME`, `hf:NAME` or a folder of transformers."""

    revision: str | None = setting(None, identity=False)
    """A branch, tag or commit on the hub. The commit that it stands for is recorded."""

    @property
    def on_hub(self) -> bool:
        return self.source.startswith(("timm:", "hf:"))

    def locate(self, folder: Path) -> None:
        if not self.on_hub and not (folder / Path(self.source).expanduser() / "config.json").is_file():
            locate_model(self.source, folder)


@dataclass(frozen=True, kw_only=True)
class CausalModel(Settings):
    source: str = setting(identity=False, min_length=1)
    """`hf:NAME`, or a folder as `save_pretrained` writes it."""
    revision: str | None = setting(None, identity=False)
    """A branch, tag or commit on the hub. The commit that it stands for is recorded and hashed."""
    dtype: Literal["float32", "bfloat16"] | None = None
    """By default bfloat16 on a GPU, and float32 on CPUs."""
    backend: Literal["transformers", "vllm"] = setting("transformers", identity="if changed")


@dataclass(frozen=True, kw_only=True)
class NewImageModel(Settings):
    """The `model` of a training job."""

    source: str
    input_shape: tuple[int, int, int] | None = None
    """By default the first image's."""
    fit: Literal["resize", "crop", "pad"] = "resize"
    classes: tuple[str, ...] | None = None
    """Names for the classes, where the data has none."""

    def __post_init__(self) -> None:
        if self.input_shape and (self.input_shape[0] not in (1, 3) or min(self.input_shape[1:]) < 4):
            raise ValueError("`input_shape` is [channels, height, width]: 1 or 3 channels, and 4 px or more")


@dataclass(frozen=True, kw_only=True)
class Training(Settings):
    epochs: int = setting(5, ge=1)
    batch_size: int = setting(128, ge=1)
    learning_rate: float | None = setting(None, gt=0)
    """Adam's rate at the peak of the schedule. By default the architecture's own."""
    test: str | None = setting(None, identity=False)
    """The source on which accuracy is measured. By default the data's test split, or a held-out tenth."""
    test_limit: int | None = setting(None, ge=1, identity=False)

    def locate(self, data: str, folder: Path) -> None:
        locate_data(data, folder)
        if self.test:
            locate_data(self.test, folder, "training.test")


def split_function(source: str) -> tuple[str, str] | None:
    """`nets.py:build` as its file and its function."""
    found = re.fullmatch(r"(.+\.py):(\w+)", source)
    return (found[1], found[2]) if found else None


def locate_model(source: str, folder: Path, key: str = "model.source") -> Path:
    """The Python file or the model folder that `source` names."""
    function = split_function(source)
    path = folder / Path(function[0] if function else source).expanduser()
    if (path if function else path / CARD).is_file():
        return path
    if not path.exists():
        problem = f"there is nothing at {path}. Paths start at the job file's folder"
    elif path.suffix in (".pt", ".pth", ".pkl", ".ckpt", ".bin"):
        problem = f"{path} is a pickle, and fpray never unpickles. Build the model in a function"
    else:
        problem = f"{path} is not a model folder"
    raise JobError(f"{key}: {problem}. Give a folder from `fpray train`, or `file.py:function`.")


def locate_function(source: str, folder: Path, key: str) -> tuple[Path, str]:
    if not (function := split_function(source)):
        raise JobError(f"{key}: give `file.py:function`, not `{source}`.")
    if not (path := folder / Path(function[0]).expanduser()).is_file():
        raise JobError(f"{key}: there is nothing at {path}. Paths start at the job file's folder.")
    return path, function[1]


def locate_checkpoint(source: str, folder: Path, key: str) -> None:
    if not source.startswith("hf:") and not (path := folder / Path(source).expanduser()).is_dir():
        raise JobError(f"{key}: there is no folder {path}. For the hub, write `hf:OWNER/NAME`.")
