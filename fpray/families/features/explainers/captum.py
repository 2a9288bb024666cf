"""Any attribution class of captum, by its name."""

import inspect
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from fpray.core.errors import JobError, nearest
from fpray.core.global_seeds import seeded
from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import PASSES_PER_GRADIENT, OneByOne, Query
from fpray.families.features.explainers.captum_setup import DEEP_LIFTS, GUIDED, attribution_class, on_network
from fpray.families.features.explainers.guided import obstacle_to_guiding
from fpray.families.features.explainers.responses import denoised
from fpray.inputs.image.medium import ImageMedium

if TYPE_CHECKING:
    from captum.attr import Attribution

ADDING_UP = ("DeepLift", "DeepLiftShap", "IntegratedGradients")
"""The methods whose scores add up to the logit's change from the baseline."""
WITHOUT_GRADIENT = ("Occlusion", "KernelShap", "Lime", "FeatureAblation", "ShapleyValueSampling", "ShapleyValues")
SAMPLING = ("KernelShap", "Lime")
"""They draw 25 samples by default, which is fewer than most inputs have features. So they are told to draw more."""
BASE_SAMPLES = 200
SAMPLES_PER_FEATURE = 2
TRIAL_SAMPLES = 4

SHAPLEY_PERMUTATIONS = 25
"""captum's default."""
INTEGRATION_STEPS = 50
"""captum's default."""
GRADIENTS_OF_OTHER_METHODS = 2
"""Most take one at the input, and some one more at the baseline."""
MOST_STRETCH = 2
"""How many times taller than the image, for its width, a layer's output may be and still pass for a map of it."""


class CaptumMethod(OneByOne[blocks.Captum]):
    """Calls the class's `attribute`, with those of the job's settings that it takes."""

    _attribution: "Attribution | None" = None
    """Built at the first query, because that takes an input."""

    @property
    def needs_gradient(self) -> bool:
        return self.settings.method not in WITHOUT_GRADIENT

    @property
    def sum_is_exact(self) -> bool:
        return self.settings.method.startswith("DeepLift")

    def promised_sum(self, query: Query) -> Tensor | None:
        return self.change_from_baseline(query) if self.settings.method in ADDING_UP else None

    def passes(self, n_features: int) -> int:
        method = self.settings.method
        if method in SAMPLING:
            return _n_samples(n_features)
        if method.startswith("Shapley"):
            return SHAPLEY_PERMUTATIONS * n_features
        if self.settings.perturbs:
            return n_features
        if method.endswith(("IntegratedGradients", "Conductance")):
            return INTEGRATION_STEPS * PASSES_PER_GRADIENT
        return GRADIENTS_OF_OTHER_METHODS * PASSES_PER_GRADIENT

    def trial(self) -> "CaptumMethod":
        return CaptumTrial(self.model, self.settings, self.given) if self.settings.perturbs else self

    def check(self, query: Query) -> None:
        method = self.settings.method
        if method in GUIDED and self.model.differentiable:
            self._check_relus(query)
        if method in DEEP_LIFTS and self.settings.layer:
            # Only at the input do the scores promise a sum, which shows whether every operation has a rule.
            at_input = replace(self.settings, method="DeepLift", layer=None, options=None)
            CaptumMethod(self.model, at_input, self.given).check(query)
        super().check(query)

    def _check_relus(self, query: Query) -> None:
        if obstacle := obstacle_to_guiding(self.model.net, query.x):
            fix = "`Saliency` and `integrated-gradients` work on it."
            self.refuse(f"is defined for networks of ReLUs, and this model {obstacle}", fix)

    def score(self, query: Query) -> Tensor:
        x = query.x
        with seeded(query.seeds[0], self.model.device), warnings.catch_warnings(action="ignore"), torch.enable_grad():
            if self._attribution is None:
                self._attribution = self._build(x)
            arguments = self.arguments(self._attribution, query)
            x.requires_grad_(not self.settings.perturbs)
            by_place = self._attribution.attribute(x, target=int(query.target), **arguments)
        if by_place.shape != x.shape:
            by_place = self._enlarged(by_place, x)

        scores = query.cut.pool(by_place)[0]
        if not self.settings.perturbs:
            return scores
        # Such a method gives every channel of every place the score of the whole feature.
        n_repeats = query.cut.sizes()[0] * x.shape[1]
        return denoised(scores / n_repeats, x.dtype)

    def arguments(self, attribution: "Attribution", query: Query) -> dict[str, Any]:
        """For `attribute`: what it takes of the job's settings, and over those the user's `options`."""
        parameters = inspect.signature(attribution.attribute).parameters
        options = self.settings.options or {}
        if unknown := sorted(options.keys() - parameters.keys()):
            suggestion = nearest(unknown[0], parameters)
            raise JobError(f"explainer.options: {self.settings.method} takes no `{unknown[0]}`. {suggestion}")

        arguments = {name: value for name, value in self._offered(query).items() if name in parameters}
        for name, value in options.items():
            # A job file can only write a list, where captum wants a tuple.
            arguments[name] = tuple(value) if isinstance(value, list) else value
        return arguments

    def _offered(self, query: Query) -> dict[str, Any]:
        """The job's settings, by captum's names for them."""
        cut = query.cut
        _, n_channels, *sides = cut.x.shape
        patch_size = self.settings.patch_size or 1
        window = (n_channels, *(min(side, patch_size) for side in sides))
        offered = {
            "baselines": cut.baseline,
            "feature_mask": cut.numbered[:, None],
            "sliding_window_shapes": window,
            "strides": window,
            "perturbations_per_eval": self.model.batch_size,
            "internal_batch_size": self.model.batch_size,
        }
        if self.settings.method.endswith("DeepLiftShap"):  # It insists on more than one baseline.
            offered["baselines"] = torch.cat([cut.baseline, cut.baseline])
        if self.settings.method in SAMPLING:
            offered["n_samples"] = _n_samples(cut.width)
        return offered

    def _build(self, x: Tensor) -> "Attribution":
        if self.settings.perturbs:
            return attribution_class(self.settings.method)(self.model.logits)
        return on_network(self.settings.method, self.settings.layer, self.model.net, x)

    def _enlarged(self, layer_scores: Tensor, x: Tensor) -> Tensor:
        """A layer's coarse map of an image, at the image's size."""
        if not isinstance(self.model.medium, ImageMedium) or not _is_map_of(layer_scores, x):
            self.refuse(f"gives scores of the shape {list(layer_scores.shape)}, which is no map of the input")
        if layer_scores.shape[2:].numel() == 1:
            raise JobError(
                f"explainer.layer: `{self.settings.layer}` gives a map of 1 x 1, so every pixel would get the same "
                "score. Name an earlier layer, or leave this key out."
            )
        return nn.functional.interpolate(layer_scores.sum(1, keepdim=True), x.shape[2:], mode="bilinear")


class CaptumTrial(CaptumMethod):
    """The same call, made cheap: with one window, two features and a few samples."""

    def arguments(self, attribution: "Attribution", query: Query) -> dict[str, Any]:
        whole_input = tuple(query.cut.x.shape[1:])
        cheap = {
            "feature_mask": query.cut.numbered[:, None].clamp_max(1),
            "n_samples": TRIAL_SAMPLES,
            "sliding_window_shapes": whole_input,
            "strides": whole_input,
        }
        usual = super().arguments(attribution, query)
        return {name: cheap.get(name, value) for name, value in usual.items()}


def _n_samples(n_features: int) -> int:
    return BASE_SAMPLES + SAMPLES_PER_FEATURE * n_features


def _is_map_of(layer_scores: Tensor, image: Tensor) -> bool:
    """Are the scores laid out as the image is, and in about its proportions?"""
    if layer_scores.ndim != image.ndim:
        return False
    map_height, map_width = layer_scores.shape[2:]
    height, width = image.shape[2:]
    return map_height * width <= MOST_STRETCH * map_width * height
