"""Each explainer by name: batched and tuned, and as its library runs it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fpray.core.errors import JobError
from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import Explainer, Given
from fpray.families.features.explainers.combined import Combined
from fpray.families.features.explainers.foreign import Captum, Custom
from fpray.families.features.explainers.integrated import CaptumIntegratedGradients, IntegratedGradients
from fpray.families.features.explainers.lime import LibraryLime, Lime
from fpray.families.features.explainers.lrp import CaptumLrp, Lrp
from fpray.families.features.explainers.random import Random
from fpray.families.features.explainers.shap import LibraryShap, Shap
from fpray.families.features.explainers.shapley import KernelShap, TreeShap, suits_trees
from fpray.inputs.table.medium import TableMedium
from fpray.inputs.text.medium import TextMedium
from fpray.models.classifiers.classifier import Classifier

TUNED: dict[str, type[Explainer]] = {
    "lime": Lime,
    "shap": Shap,
    "kernel": KernelShap,
    "tree": TreeShap,
    "lrp": Lrp,
    "integrated-gradients": IntegratedGradients,
    "random": Random,
    "captum": Captum,
    "custom": Custom,
}
REFERENCE = TUNED | {
    "lime": LibraryLime,
    "shap": LibraryShap,
    "lrp": CaptumLrp,
    "integrated-gradients": CaptumIntegratedGradients,
}
S = TypeVar("S", bound=blocks.Explaining)


def build(model: Classifier, settings: Any, given: Given) -> Explainer:
    if isinstance(settings, blocks.Combination):
        shared = {key: getattr(settings, key) for key in blocks.CUTTING if key != "max_removed"}
        return Combined(model, settings, given, [build(model, replace(part, **shared), given) for part in settings.of])
    name = settings.algorithm if getattr(settings, "algorithm", None) in ("kernel", "tree") else settings.name
    return (TUNED if settings.engine == "tuned" else REFERENCE)[name](model, settings, given)


def with_defaults(settings: S, model: Classifier, some_inputs: Callable[[], list[Any]]) -> S:
    """The block as a run records it. `some_inputs` gives a few stored inputs, where a default has to be tried."""
    medium = model.medium
    cutting = medium.with_defaults(settings.cutting, settings.grain)
    if isinstance(medium, TextMedium) and any(isinstance(part, blocks.Lrp) for part in settings.parts):
        raise JobError("explainer.name: for text, choose from: lime, shap, integrated-gradients, captum, random.")
    try:
        settings = replace(
            settings,
            features=cutting.features,
            patch_size=cutting.patch_size,
            segments=cutting.segments,
            baseline=cutting.baseline,
            blur_sigma=cutting.blur_sigma,
        )
    except ValueError as error:
        raise JobError(f"explainer: {error}.") from None
    return resolve(settings, model, np.stack(some_inputs()) if isinstance(medium, TableMedium) else None)


def resolve(given: S, model: Classifier, rows: Any, features: str | None = None) -> S:
    """With the defaults that depend on other settings, or on the model, written out. `rows` are some of a table's."""
    features, changes = features or given.features, dict[str, Any]()
    if isinstance(given, blocks.Combination):
        changes["of"] = tuple(resolve(part, model, rows, features) for part in given.of)
    if given.keep == "mass" and given.share is None:
        changes["share"] = 0.9
    if isinstance(given, blocks.Lrp) and given.rule == "gamma" and given.gamma is None:
        changes["gamma"] = 0.25
    if isinstance(given, blocks.Shap):
        if features == "words" and given.algorithm not in (None, "kernel"):
            raise JobError("explainer.algorithm: for text it is `kernel`.")
        if features != "columns" and given.algorithm == "tree":
            raise JobError("explainer.algorithm: `tree` is for tables.")
        if features in ("words", "columns") and not given.algorithm:
            changes["algorithm"] = "tree" if features == "columns" and suits_trees(model, rows) else "kernel"
    return replace(given, **changes)
