"""A job's `explainer` block: a class for each `name`. The fields' names and defaults are part of experiments' ids."""

from dataclasses import dataclass
from typing import Any, Literal

from fpray.core.functions import split_function
from fpray.core.settings import Settings, setting
from fpray.inputs.cutting import Baseline, Cutting, Features, Grain

ShapAlgorithm = Literal["gradient", "kernel", "tree"]
LrpRule = Literal["epsilon", "z+", "gamma"]

DEFAULT_SHARE = 0.9
DEFAULT_GAMMA = 0.25
DEFAULT_BACKGROUND = 100
DEFAULT_SHAP_SAMPLES = 200
NEGLIGIBLE_EPSILON = 1e-9
"""Up to captum's default, epsilon only guards a division by zero that the plain gradient never makes."""
PERTURBING_METHODS = ("Occlusion", "Kernel", "Lime", "Feature", "Shapley")
"""How the names begin of those classes of captum that switch features off to score them."""
SHARED_BY_PARTS = ("features", "patch_size", "segments", "baseline", "blur_sigma", "max_removed")
"""The keys that a combination has once, for all its parts."""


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
    """Which features stay: those with a score above zero, above the mean, or the best that make up `share`."""
    share: float | None = setting(None, gt=0, le=1)
    """For `keep: mass`, the share of the positive scores' sum that stays. By default 0.9."""
    max_removed: float | None = setting(None, gt=0, lt=1)
    """Section 2.1.3's depth: the largest share of the features left that one step may remove, and one at least."""
    baseline: Baseline | None = None
    """What stands in for a removed feature. By default `zero` for images, `mask` for text and `contrast` for tables."""
    blur_sigma: float | None = setting(None, gt=0)
    """In pixels. By default an eighth of the shorter side."""

    def __post_init__(self) -> None:
        if isinstance(self.baseline, float) and not 0 <= self.baseline <= 1:
            raise ValueError("a number for `baseline` is a pixel value, from 0 (black) to 1 (white)")
        # Without `features`, either key by itself chooses the features that it belongs to.
        if self.features or (self.patch_size and self.segments):
            self.only_with("features", "patches", "patch_size")
            self.only_with("features", "superpixels", "segments")
        self.only_with("keep", "mass", "share")
        self.only_with("baseline", "blur", "blur_sigma")
        if self.engine != "tuned" and not self.has_two_engines:
            raise ValueError(f"`engine` has no effect, as {self.title} runs in only one way here. Leave it out")

    def only_with(self, key: str, value: str, dependent: str) -> None:
        """Refuse `dependent` unless `key` is `value`. It would have no effect, and somebody might report its use."""
        if getattr(self, dependent) is not None and getattr(self, key) != value:
            raise ValueError(f"`{dependent}` has an effect only with `{key}: {value}`")

    @property
    def has_two_engines(self) -> bool:
        """Does fpray have a way of its own beside the library's?"""
        return True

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
    """LIME: a regression from random masks to the class's probability."""

    name: Literal["lime"]
    samples: int = setting(1000, ge=2)
    """How many masks are drawn."""
    kernel_width: float = setting(0.25, gt=0)
    """How fast a mask's weight falls with its cosine distance from the whole input."""

    @property
    def perturbs(self) -> bool:
        return True

    @property
    def grain(self) -> Grain:
        return Grain.SEGMENTED


@dataclass(frozen=True, kw_only=True)
class Shap(Explaining):
    """SHAP: each feature's Shapley value, or an estimate of it."""

    name: Literal["shap"]
    algorithm: ShapAlgorithm | None = None
    """By default `gradient` for images, `tree` for the tree models that shap knows, and otherwise `kernel`."""
    samples: int = setting(DEFAULT_SHAP_SAMPLES, ge=1)
    """For `gradient`, how many gradients are taken. For `kernel`, the coalitions beyond two for each feature."""
    background: int = setting(DEFAULT_BACKGROUND, ge=1)
    """How many images or rows, drawn from the background data, the expectation is taken over."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.algorithm == "tree" and self.samples != DEFAULT_SHAP_SAMPLES:
            raise ValueError(
                "`samples` has no effect on shap's exact algorithm for trees. Leave it out, or give `algorithm: kernel`"
            )
        if self.features and self.background != DEFAULT_BACKGROUND and not self.needs_background(self.features):
            raise ValueError(
                f"`background` has no effect where shap's kernel sets {self.features} to the baseline. Leave it out"
            )

    @property
    def has_two_engines(self) -> bool:
        return self.algorithm not in ("kernel", "tree")

    @property
    def perturbs(self) -> bool:
        return self.algorithm == "kernel"

    def needs_background(self, features: Features | None) -> bool:
        """Does it need a sample of the data? Not where it switches off words or patches: those get the baseline."""
        return self.algorithm != "kernel" or features == "columns"


@dataclass(frozen=True, kw_only=True)
class Lrp(Explaining):
    """Layer-wise relevance propagation: the target's logit, shared out backwards through the layers."""

    name: Literal["lrp"]
    rule: LrpRule = "epsilon"
    """A layer shares by all contributions, by the positive ones alone, or with those counting 1 + gamma times."""
    epsilon: float = setting(NEGLIGIBLE_EPSILON, gt=0)
    """What every rule adds to its denominators."""
    gamma: float | None = setting(None, ge=0)
    """For `rule: gamma`. By default 0.25."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.only_with("rule", "gamma", "gamma")
        if self.rule == "epsilon" and self.engine == "tuned" and self.epsilon < NEGLIGIBLE_EPSILON:
            raise ValueError("an `epsilon` below the default has no effect, as that counts as zero. Leave it out")


@dataclass(frozen=True, kw_only=True)
class IntegratedGradients(Explaining):
    """The gradient's integral along the line from the baseline to the input."""

    name: Literal["integrated-gradients"]
    samples: int = setting(50, ge=2, le=2000)
    """The points of the Gauss-Legendre rule."""


@dataclass(frozen=True, kw_only=True)
class Random(Explaining):
    """Random scores, to compare the others with."""

    name: Literal["random"]

    @property
    def has_two_engines(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class Captum(Explaining):
    """Any attribution class of captum."""

    name: Literal["captum"]
    method: str
    """A class of `captum.attr`."""
    layer: str | None = None
    """For the methods that take one: a module, or a call such as `relu:2`. By default the last block's output."""
    corrected: Literal[True] | None = None
    """A run records it where captum's own hooks would get a guided method or DeepLift wrong on the model."""
    options: dict[str, Any] | None = None
    """Further arguments for its `attribute`."""

    @property
    def has_two_engines(self) -> bool:
        return False

    @property
    def perturbs(self) -> bool:
        return self.method.startswith(PERTURBING_METHODS)

    @property
    def title(self) -> str:
        return self.method


@dataclass(frozen=True, kw_only=True)
class Custom(Explaining):
    """The user's own function."""

    name: Literal["custom"]
    source: str = setting(identity=False)
    """`file.py:function`, from the model, one input and its target to scores."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not split_function(self.source):
            raise ValueError("`source` is `file.py:function`")

    @property
    def has_two_engines(self) -> bool:
        return False

    @property
    def title(self) -> str:
        return self.source


Single = Lime | Shap | Lrp | IntegratedGradients | Random | Captum | Custom
"""The explainers that can be parts of a combination."""


@dataclass(frozen=True, kw_only=True)
class Combination(Explaining):
    """Several explainers, each of which says at every step which features it would keep."""

    of: tuple[Single, ...] = setting(min_length=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep != "positive" or self.engine != "tuned":
            raise ValueError("give `keep` and `engine` to the explainers in `of`")
        for part in self.of:
            for key in SHARED_BY_PARTS:
                if getattr(part, key) is not None:
                    raise ValueError(f"the explainers in `of` share one `{key}`, so give it beside `of`")

    @property
    def parts(self) -> tuple[Explaining, ...]:
        return self.of

    @property
    def perturbs(self) -> bool:
        return any(part.perturbs for part in self.of)


@dataclass(frozen=True, kw_only=True)
class Intersection(Combination):
    """Keeps the features that all its parts keep."""

    name: Literal["intersection"]


@dataclass(frozen=True, kw_only=True)
class Union(Combination):
    """Keeps the features that any of its parts keeps."""

    name: Literal["union"]
