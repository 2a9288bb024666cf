from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fpray.data.settings import locate_data
from fpray.families.base import Job, Plan, RecursionJob, Workspace
from fpray.models.settings import ImageModel, NewImageModel, Normalize, Training, locate_model
from fpray.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class Explaining(Settings):
    """What all feature explainers have in common."""

    name: str
    engine: Literal["tuned", "reference"] = "tuned"
    """`reference` runs the library itself (lime, shap or captum), one image at a time."""
    features: Literal["pixels", "patches", "superpixels"] | None = None
    """By default pixels; for LIME, patches up to 64 px and superpixels above."""
    patch_size: int | None = setting(None, ge=1)
    """The side of a patch. By default 4 up to 64 px, and 16 above."""
    segments: int | None = setting(None, ge=2, le=10_000)
    """About how many superpixels SLIC makes. By default 50 up to 64 px; above, lime's quickshift decides."""
    keep: Literal["positive", "above-mean", "mass"] = "positive"
    share: float | None = setting(None, gt=0, le=1)
    """For `keep: mass`, the share of the positive scores' sum that stays. By default 0.9."""
    baseline: Literal["zero", "mean", "blur"] | float = "zero"
    """What stands in for a removed feature. `zero` is 0 after `normalize`; a number is a pixel value."""
    blur_sigma: float | None = setting(None, gt=0)
    """In pixels. By default an eighth of the shorter side."""

    def __post_init__(self) -> None:
        if not isinstance(self.baseline, str) and not 0 <= self.baseline <= 1:
            raise ValueError("a number for `baseline` is a pixel value, from 0 (black) to 1 (white)")
        if self.features or (self.patch_size and self.segments):
            self.only_with("features", "patches", "patch_size")
            self.only_with("features", "superpixels", "segments")
        self.only_with("keep", "mass", "share")
        self.only_with("baseline", "blur", "blur_sigma")

    def only_with(self, key: str, value: str, dependent: str) -> None:
        """A setting that would have no effect is refused, so that nobody reports having used it."""
        if getattr(self, dependent) is not None and getattr(self, key) != value:
            raise ValueError(f"`{dependent}` has an effect only with `{key}: {value}`")


@dataclass(frozen=True, kw_only=True)
class Lime(Explaining):
    name: Literal["lime"]
    samples: int = setting(1000, ge=2)
    kernel_width: float = setting(0.25, gt=0)


@dataclass(frozen=True, kw_only=True)
class Shap(Explaining):
    name: Literal["shap"]
    samples: int = setting(200, ge=1)
    background: int = setting(100, ge=1)
    """How many images, drawn from the whole source, the expectation is taken over."""


@dataclass(frozen=True, kw_only=True)
class Lrp(Explaining):
    name: Literal["lrp"]
    rule: Literal["epsilon", "z+", "gamma"] = "epsilon"
    epsilon: float = setting(1e-9, gt=0)
    """What every rule adds to its denominators."""
    gamma: float | None = setting(None, ge=0)
    """For `rule: gamma`. By default 0.25."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.only_with("rule", "gamma", "gamma")


@dataclass(frozen=True, kw_only=True)
class IntegratedGradients(Explaining):
    name: Literal["integrated-gradients"]
    samples: int = setting(50, ge=2, le=2000)
    """The points of the Gauss-Legendre rule."""


@dataclass(frozen=True, kw_only=True)
class Random(Explaining):
    name: Literal["random"]


@dataclass(frozen=True, kw_only=True)
class FeaturesJob(RecursionJob):
    model: ImageModel
    explainer: Lime | Shap | Lrp | IntegratedGradients | Random = setting(discriminator="name")

    def locate(self, folder: Path) -> None:
        locate_data(self.data.source, folder)
        locate_model(self.model.source, folder)

    def plan(self, workspace: Workspace) -> Plan:
        from fpray.families.features.plan import plan_files

        return plan_files(self, workspace)

    def plan_in_memory(self, model: Any, inputs: Any, labels: Any) -> Plan:
        from fpray.families.features.plan import plan_tensors

        return plan_tensors(self, model, inputs, labels)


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
