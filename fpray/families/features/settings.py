"""The keys of a features job, and of a job that trains a classifier for one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fpray.core.settings import setting
from fpray.families.features.explainers.settings import Intersection, Single, Union
from fpray.families.features.explainers.short_forms import spelt_out
from fpray.families.features.properties import Robust, Stable
from fpray.families.features.verdict_settings import Verdict
from fpray.families.settings import Job, RecursionJob
from fpray.inputs.image.settings import Normalize
from fpray.inputs.settings import DataWithBackground, locate_data
from fpray.models.classifiers.settings import AnyClassifier
from fpray.models.training.settings import NewImageModel, Training
from fpray.recursion.properties import OfClassifiers, SamePrediction, check_distinct

ControlName = Literal["wrong_target", "random_mask", "reseed", "random_weights"]
CheckName = Literal["monotone", "minimal"]
VGG16_SHAPES = ((3, 32, 32), (3, 224, 224))
"""The first is the default."""


@dataclass(frozen=True, kw_only=True)
class FeaturesJob(RecursionJob):
    """A job of `kind: features`."""

    data: DataWithBackground
    model: AnyClassifier
    explainer: Single | Intersection | Union = setting(discriminator="name")
    properties: tuple[OfClassifiers | Robust | Stable, ...] = setting((SamePrediction(),), identity="if changed")
    controls: tuple[ControlName, ...] = setting(("wrong_target", "random_mask", "reseed"), identity="if changed")
    checks: tuple[CheckName, ...] = setting((), identity="if changed")
    """Tests of what Theorems 1 and 2 assume and claim. Like the controls, they run on a sample."""
    verdict: Verdict = setting(Verdict(), identity=False)
    """What is measured of the explanations afterwards. The recursion is the same, so a finished run can get more."""

    def __post_init__(self) -> None:
        check_distinct(self.properties)
        if len(set(self.controls)) < len(self.controls):
            raise ValueError("controls: list each once")

    @classmethod
    def spelt_out(cls, point: dict[str, Any]) -> dict[str, Any]:
        point = super().spelt_out(point)
        if "explainer" not in point:
            return point
        return point | {"explainer": spelt_out(point["explainer"])}

    def locate(self, folder: Path) -> None:
        locate_data(self.data.source, folder)
        if self.data.background:
            locate_data(self.data.background, folder, "data.background")
        self.model.locate(folder)


@dataclass(frozen=True, kw_only=True)
class NewClassifier(NewImageModel):
    """The classifier that is to be trained."""

    source: Literal["small-cnn", "vgg16"]
    normalize: Normalize | None = None
    """By default none for `small-cnn`, and ImageNet's for `vgg16`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.source == "vgg16" and self.input_shape not in (None, *VGG16_SHAPES):
            raise ValueError("`input_shape` for vgg16 is [3, 32, 32] or [3, 224, 224]")


@dataclass(frozen=True, kw_only=True)
class ClassifierTrainingJob(Job):
    """A job for `fpray train` that makes a classifier of images."""

    model: NewClassifier
    training: Training = setting(Training())

    def locate(self, folder: Path) -> None:
        self.training.locate(self.data.source, folder)
