"""Each explainer twice: batched and tuned, and as its library runs it."""

from fpray.families.features.explainers.base import Explainer
from fpray.families.features.explainers.integrated import CaptumIntegratedGradients, IntegratedGradients
from fpray.families.features.explainers.lime import LibraryLime, Lime
from fpray.families.features.explainers.lrp import CaptumLrp, Lrp
from fpray.families.features.explainers.random import Random
from fpray.families.features.explainers.shap import LibraryShap, Shap

EXPLAINERS: dict[str, dict[str, type[Explainer]]] = {
    "lime": {"tuned": Lime, "reference": LibraryLime},
    "shap": {"tuned": Shap, "reference": LibraryShap},
    "lrp": {"tuned": Lrp, "reference": CaptumLrp},
    "integrated-gradients": {"tuned": IntegratedGradients, "reference": CaptumIntegratedGradients},
    "random": {"tuned": Random, "reference": Random},
}
