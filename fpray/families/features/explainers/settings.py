"""A job's `explainer` block."""

from dataclasses import dataclass
from typing import Any, Literal

from fpray.core.functions import split_function
from fpray.core.settings import Settings, setting
from fpray.inputs.cutting import Baseline, Cutting, Features, Grain


@dataclass(frozen=True, kw_only=True)
class Explaining(Settings):
    """What all feature explainers have in common."""

    name: str
    engine: Literal["tuned", "reference"] = "tuned"
    """`reference` runs the library itself (lime, shap or captum), one input at a time."""
    features: Features | None = None
    """For images by default pixels; where features are switched off in turn, patches or superpixels."""
    patch_size: int | None = setting(None, ge=1)
    """The side of a patch. By default 4 up to 64 px, and 16 above."""
    segments: int | None = setting(None, ge=2, le=10_000)
    """About how many superpixels SLIC makes. By default 50 up to 64 px; above, lime's quickshift decides."""
    keep: Literal["positive", "above-mean", "mass"] = "positive"
    share: float | None = setting(None, gt=0, le=1)
    """For `keep: mass`, the share of the positive scores' sum that stays. By default 0.9."""
    max_removed: float | None = setting(None, gt=0, lt=1)
    """Section 2.1.3's depth: the largest share of the features left that one step may remove, and one at least."""
    baseline: Baseline | None = None
    """What stands in for a removed feature. By default `zero` for images, `mask` for text and `median` for tables."""
    blur_sigma: float | None = setting(None, gt=0)
    """In pixels. By default an eighth of the shorter side."""

    def __post_init__(self) -> None:
        if isinstance(self.baseline, float) and not 0 <= self.baseline <= 1:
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

    @property
    def parts(self) -> tuple["Explaining", ...]:
        """The explainers that it is made of."""
        return (self,)

    @property
    def perturbs(self) -> bool:
        """Does it switch features off to score them? Then pixels are too many."""
        return False

    @property
    def grain(self) -> Grain:
        """How fine the features are that suit it."""
        return Grain.COARSE if self.perturbs else Grain.FINE

    @property
    def cutting(self) -> Cutting:
        """The keys that say how an input is cut."""
        return Cutting(
            features=self.features,
            patch_size=self.patch_size,
            segments=self.segments,
            baseline=self.baseline,
            blur_sigma=self.blur_sigma,
        )

    @property
    def title(self) -> str:
        """What tables and messages call it."""
        return self.name


@dataclass(frozen=True, kw_only=True)
class Lime(Explaining):
    name: Literal["lime"]
    samples: int = setting(1000, ge=2)
    kernel_width: float = setting(0.25, gt=0)

    @property
    def perturbs(self) -> bool:
        return True

    @property
    def grain(self) -> Grain:
        return Grain.SEGMENTED


@dataclass(frozen=True, kw_only=True)
class Shap(Explaining):
    name: Literal["shap"]
    algorithm: Literal["gradient", "kernel", "tree"] | None = None
    """By default `gradient` for images, `tree` for the tree models that shap knows, and otherwise `kernel`."""
    samples: int = setting(200, ge=1)
    """For `kernel`, the coalitions beyond two for each feature."""
    background: int = setting(100, ge=1)
    """How many images or rows, drawn from the whole source, the expectation is taken over."""

    @property
    def perturbs(self) -> bool:
        return self.algorithm == "kernel"

    def needs_background(self, features: str | None) -> bool:
        """Where words or patches are switched off, the baseline takes their place."""
        return self.algorithm != "kernel" or features == "columns"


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
class Captum(Explaining):
    name: Literal["captum"]
    method: str
    """A class of `captum.attr`."""
    layer: str | None = None
    """For the methods that take one. By default the last convolution."""
    options: dict[str, Any] | None = None
    """Further arguments for its `attribute`."""

    @property
    def perturbs(self) -> bool:
        return self.method.startswith(("Occlusion", "Kernel", "Lime", "Feature", "Shapley"))

    @property
    def title(self) -> str:
        return self.method


@dataclass(frozen=True, kw_only=True)
class Custom(Explaining):
    name: Literal["custom"]
    source: str = setting(identity=False)
    """`file.py:function`, from the model, one input and its target to scores."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not split_function(self.source):
            raise ValueError("`source` is `file.py:function`")

    @property
    def title(self) -> str:
        return self.source


Single = Lime | Shap | Lrp | IntegratedGradients | Random | Captum | Custom
CUTTING = ("features", "patch_size", "segments", "baseline", "blur_sigma", "max_removed")
"""What the parts of a combination must share."""


@dataclass(frozen=True, kw_only=True)
class Combination(Explaining):
    of: tuple[Single, ...] = setting(min_length=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep != "positive" or self.engine != "tuned":
            raise ValueError("give `keep` and `engine` to the explainers in `of`")
        if own := [key for part in self.of for key in CUTTING if getattr(part, key) is not None]:
            raise ValueError(f"the explainers in `of` share one `{own[0]}`, so give it beside `of`")

    @property
    def parts(self) -> tuple[Explaining, ...]:
        return self.of

    @property
    def perturbs(self) -> bool:
        return any(part.perturbs for part in self.of)


@dataclass(frozen=True, kw_only=True)
class Intersection(Combination):
    name: Literal["intersection"]


@dataclass(frozen=True, kw_only=True)
class Union(Combination):
    name: Literal["union"]


def spelt_out(block: Any) -> Any:
    """A block whose name is `file.py:function` or a class of captum, with that under a key of its own."""
    block = {"name": block} if isinstance(block, str) else block
    if not isinstance(block, dict) or not isinstance(name := block.get("name"), str):
        return block
    if split_function(name):
        return block | {"name": "custom", "source": name}
    if name[:1].isupper() and not name.isupper():
        # Saliency is never negative, so `keep: positive` would remove nothing.
        return ({"keep": "above-mean"} if name == "Saliency" else {}) | block | {"name": "captum", "method": name}
    return block | {"of": list(map(spelt_out, block["of"]))} if isinstance(block.get("of"), list) else block
