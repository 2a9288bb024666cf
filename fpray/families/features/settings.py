from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fpray.core.settings import setting
from fpray.core.workspace import Workspace
from fpray.families.base import Job, Plan, RecursionJob
from fpray.families.features.explainers.settings import Intersection, Single, Union, spelt_out
from fpray.families.features.properties import Robust, Stable
from fpray.inputs.image.settings import Normalize
from fpray.inputs.settings import locate_data
from fpray.models.classifiers.settings import AnyClassifier
from fpray.models.training.settings import NewImageModel, Training
from fpray.recursion.properties import OfClassifiers, SamePrediction, check_distinct

Control = Literal["wrong_target", "random_mask", "reseed", "random_weights"]


@dataclass(frozen=True, kw_only=True)
class FeaturesJob(RecursionJob):
    model: AnyClassifier
    explainer: Single | Intersection | Union = setting(discriminator="name")
    properties: tuple[OfClassifiers | Robust | Stable, ...] = setting((SamePrediction(),), identity="if changed")
    controls: tuple[Control, ...] = setting(("wrong_target", "random_mask", "reseed"), identity="if changed")
    checks: tuple[Literal["monotone", "minimal"], ...] = setting((), identity="if changed")
    """Tests of what Theorems 1 and 2 assume and claim. Like the controls, they run on a sample."""

    def __post_init__(self) -> None:
        check_distinct(self.properties)
        if len(set(self.controls)) < len(self.controls):
            raise ValueError("controls: list each once")

    @classmethod
    def spelt_out(cls, point: dict[str, Any]) -> dict[str, Any]:
        return super().spelt_out(point) | ({"explainer": spelt_out(point["explainer"])} if "explainer" in point else {})

    def locate(self, folder: Path) -> None:
        locate_data(self.data.source, folder)
        self.model.locate(folder)

    def plan(self, workspace: Workspace) -> Plan:
        from fpray.families.features.plan import plan_files

        return plan_files(self, workspace)

    def plan_in_memory(self, model: Any, inputs: Any, labels: Any) -> Plan:
        from fpray.families.features.plan import plan_objects

        return plan_objects(self, model, inputs, labels)


@dataclass(frozen=True, kw_only=True)
class Architecture(NewImageModel):
    source: Literal["small-cnn", "vgg16"]
    normalize: Normalize | None = None
    """By default none for `small-cnn`, and ImageNet's for `vgg16`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.source == "vgg16" and self.input_shape not in (None, (3, 32, 32), (3, 224, 224)):
            raise ValueError("`input_shape` for vgg16 is [3, 32, 32] or [3, 224, 224]")


@dataclass(frozen=True, kw_only=True)
class TrainingJob(Job):
    model: Architecture
    training: Training = setting(Training())

    def locate(self, folder: Path) -> None:
        self.training.locate(self.data.source, folder)

    def plan(self, workspace: Workspace) -> Plan:
        from fpray.families.features.train import plan_training

        return plan_training(self, workspace)
