"""From an `explainer` block to its explainer: `with_defaults` completes the block, and `build` makes what it names."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from fpray.core.errors import JobError
from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import Explainer, Given
from fpray.families.features.explainers.captum import CaptumMethod
from fpray.families.features.explainers.captum_setup import completed
from fpray.families.features.explainers.combined import Combined
from fpray.families.features.explainers.custom import UsersFunction
from fpray.families.features.explainers.integrated import CaptumIntegratedGradients, IntegratedGradientsExplainer
from fpray.families.features.explainers.kernel_shap import KernelShap
from fpray.families.features.explainers.lime import LimeExplainer
from fpray.families.features.explainers.lime_reference import LibraryLime
from fpray.families.features.explainers.lrp import LrpExplainer
from fpray.families.features.explainers.lrp_reference import CaptumLrp
from fpray.families.features.explainers.random import RandomExplainer
from fpray.families.features.explainers.shap import LibraryShap, ShapExplainer
from fpray.families.features.explainers.tree_shap import TreeShap, suits_trees
from fpray.inputs.cutting import Cutting
from fpray.inputs.table.medium import TableMedium
from fpray.inputs.text.medium import TextMedium
from fpray.models.classifiers.classifier import Classifier

TUNED: dict[str, type[Explainer[Any]]] = {
    "lime": LimeExplainer,
    "shap": ShapExplainer,
    "lrp": LrpExplainer,
    "integrated-gradients": IntegratedGradientsExplainer,
    "random": RandomExplainer,
    "captum": CaptumMethod,
    "custom": UsersFunction,
}
"""The explainer for each `name`. Each takes the settings of that name."""
REFERENCE = TUNED | {
    "lime": LibraryLime,
    "shap": LibraryShap,
    "lrp": CaptumLrp,
    "integrated-gradients": CaptumIntegratedGradients,
}
"""The same for `engine: reference`, which runs the library itself."""

SomeSettings = TypeVar("SomeSettings", bound=blocks.Explaining)
SomeInputs = Callable[[], list[Any]]
"""Reads a few inputs as their source stores them. It is called only where a default has to be tried."""


def build(model: Classifier, settings: blocks.Explaining, given: Given) -> Explainer[blocks.Explaining]:
    """The explainer that a block names. The block has been through `with_defaults`."""
    if isinstance(settings, blocks.Combination):
        parts = [build(model, _with_cutting(part, settings.cutting), given) for part in settings.of]
        return Combined(model, settings, given, parts)
    # These two are shap's own under either engine.
    if isinstance(settings, blocks.Shap) and settings.algorithm == "kernel":
        return KernelShap(model, settings, given)
    if isinstance(settings, blocks.Shap) and settings.algorithm == "tree":
        return TreeShap(model, settings, given)
    explainers = TUNED if settings.engine == "tuned" else REFERENCE
    return explainers[settings.name](model, settings, given)


def with_defaults(settings: SomeSettings, model: Classifier, some_inputs: SomeInputs) -> SomeSettings:
    """The block as a run records it: with the defaults written out that depend on the model or on other keys."""
    cutting = model.medium.with_defaults(settings.cutting, settings.grain)
    has_lrp = any(isinstance(part, blocks.Lrp) for part in settings.parts)
    if has_lrp and isinstance(model.medium, TextMedium):
        raise JobError("explainer.name: for text, choose from: lime, shap, integrated-gradients, captum, random.")
    settings = _with_method_defaults(_with_cutting(settings, cutting), model, some_inputs)
    for part in settings.parts:
        _with_cutting(part, cutting)  # A part's keys, too, may have no effect on these features.
    return settings


def _changed(settings: SomeSettings, **changes: Any) -> SomeSettings:
    """A default may leave another key without effect, which is then refused."""
    try:
        return replace(settings, **changes)
    except ValueError as error:
        raise JobError(f"explainer: {error}.") from None


def _with_cutting(settings: SomeSettings, cutting: Cutting) -> SomeSettings:
    return _changed(
        settings,
        features=cutting.features,
        patch_size=cutting.patch_size,
        segments=cutting.segments,
        baseline=cutting.baseline,
        blur_sigma=cutting.blur_sigma,
    )


def _with_method_defaults(settings: SomeSettings, model: Classifier, some_inputs: SomeInputs) -> SomeSettings:
    """With the defaults of all keys but those of the cutting, which the parts of a combination don't record."""
    if isinstance(settings, blocks.Captum):
        settings = cast(SomeSettings, completed(settings, model))
    defaults: dict[str, Any] = {}
    if settings.keep == "mass" and settings.share is None:
        defaults["share"] = blocks.DEFAULT_SHARE
    if isinstance(settings, blocks.Lrp) and settings.rule == "gamma" and settings.gamma is None:
        defaults["gamma"] = blocks.DEFAULT_GAMMA
    if isinstance(settings, blocks.Shap):
        defaults["algorithm"] = _shap_algorithm(settings.algorithm, model, some_inputs)
    if isinstance(settings, blocks.Combination):
        defaults["of"] = tuple(_with_method_defaults(part, model, some_inputs) for part in settings.of)
    return _changed(settings, **defaults)


def _shap_algorithm(
    asked: blocks.ShapAlgorithm | None, model: Classifier, some_inputs: SomeInputs
) -> blocks.ShapAlgorithm | None:
    if isinstance(model.medium, TextMedium):
        if asked not in (None, "kernel"):
            raise JobError("explainer.algorithm: for text it is `kernel`.")
        return "kernel"
    if isinstance(model.medium, TableMedium):
        if asked:
            return asked
        return "tree" if suits_trees(model, np.stack(some_inputs())) else "kernel"
    if asked == "tree":
        raise JobError("explainer.algorithm: `tree` is for tables.")
    # For images None means `gradient`. It is always None, so that the experiment has one id, and keeps it.
    return None if asked == "gradient" else asked
