"""The keys of a prototypes job, and of a job that trains a prototype network."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fpray.core.settings import Settings, setting
from fpray.families.settings import IN_MEMORY, Job, RecursionJob
from fpray.inputs.settings import Data, locate_data
from fpray.models.classifiers.settings import ImageModel
from fpray.models.locate import locate_model
from fpray.models.training.settings import NewImageModel, Training
from fpray.recursion.properties import OfClassifiers, SamePrediction, check_distinct


@dataclass(frozen=True, kw_only=True)
class Nearest(Settings):
    """The `explainer` block: where traces start, and where they may go."""

    start: Literal["inputs", "prototypes"] = "inputs"
    self_reference: bool = True
    """May a prototype be its own successor? An input's first hop excludes nothing either way."""
    nearest: int = setting(10, ge=1)
    """How many of its nearest prototypes a trace lists, as in Figure 8."""


@dataclass(frozen=True, kw_only=True)
class PrototypesJob(RecursionJob):
    """A job of `kind: prototypes`."""

    data: Data | None = None  # type: ignore[assignment]
    model: ImageModel
    explainer: Nearest = setting(Nearest())
    properties: tuple[OfClassifiers, ...] = setting((SamePrediction(),), identity="if changed")

    def __post_init__(self) -> None:
        check_distinct(self.properties)
        if self.data is None and self.explainer.start == "inputs":
            raise ValueError("data: this key is required, unless `explainer.start` is `prototypes`")

    def idle_keys(self) -> dict[str, str]:
        if self.explainer.start == "inputs":
            return {}
        # The images that `trace` is given still tell the model's input shape.
        keys = ["seed"] if self.data == Data(source=IN_MEMORY) else ["seed", "data"]
        return dict.fromkeys(keys, "with `explainer.start: prototypes`")

    def locate(self, folder: Path) -> None:
        if self.data:
            locate_data(self.data.source, folder)
        locate_model(self.model.source, folder)


@dataclass(frozen=True, kw_only=True)
class NewPrototypeNetwork(NewImageModel):
    """The network that is to be trained."""

    source: Literal["protodnn", "protovae"]
    prototypes: int = setting(50, ge=1)


@dataclass(frozen=True, kw_only=True)
class PrototypeTraining(Training):
    """The `training` block for a prototype network."""

    epochs: int = setting(10, ge=1)
    self_consistency: float = setting(0.0, ge=0)
    """The weight of a term that rewards each prototype for being the nearest to its own decoded image."""


@dataclass(frozen=True, kw_only=True)
class PrototypeTrainingJob(Job):
    """A job for `fpray train` that makes a prototype network."""

    model: NewPrototypeNetwork
    training: PrototypeTraining = setting(PrototypeTraining())

    def locate(self, folder: Path) -> None:
        self.training.locate(self.data.source, folder)
