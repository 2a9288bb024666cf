"""Set one of captum's classes up on a model: the form of the network that it gets right, and its layer."""

import inspect
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from fpray.core.errors import JobError, nearest
from fpray.families.features.explainers.deeplift import WithDeepLiftRules
from fpray.families.features.explainers.guided import ThroughOneRelu
from fpray.families.features.explainers.hookable import CopyInput, hookable
from fpray.families.features.explainers.last_block import last_block
from fpray.families.features.explainers.layers import modules_by_name, with_layer
from fpray.families.features.explainers.settings import Captum
from fpray.models.classifiers.classifier import Classifier
from fpray.models.rounding import close

if TYPE_CHECKING:
    from captum.attr import Attribution

GUIDED = ("GuidedBackprop", "Deconvolution", "GuidedGradCam")
DEEP_LIFTS = ("DeepLift", "DeepLiftShap", "LayerDeepLift", "LayerDeepLiftShap")


def attribution_class(method: str) -> "type[Attribution]":
    """The class of `captum.attr` that has this name."""
    from captum import attr

    classes = {}
    for name, member in vars(attr).items():
        if isinstance(member, type) and issubclass(member, attr.Attribution):
            classes[name] = member
    if method not in classes:
        raise JobError(f"explainer.name: captum has no `{method}`. {nearest(method, classes)}")
    if method.endswith("LRP"):
        raise JobError(
            f"explainer.name: {method} goes wrong without a word on residual networks. Use `lrp`, which checks."
        )
    return classes[method]


def on_network(method: str, layer_name: str | None, net: nn.Module, x: Tensor, corrected: bool = True) -> "Attribution":
    """The class, on a copy of the network that is tried on `x`. Unless `corrected`, captum's own hooks do it all."""
    net = hookable(net, x)
    layers = []
    if layer_name:
        net, layer = with_layer(net, layer_name, x)
        layers.append(layer)
    if corrected and method in GUIDED:
        net = ThroughOneRelu(net)
    if corrected and method in DEEP_LIFTS:
        net = WithDeepLiftRules(net)
    return attribution_class(method)(nn.Sequential(CopyInput(), net), *layers)


def completed(settings: Captum, model: Classifier) -> Captum:
    """The block with its `layer` and `corrected` written out."""
    method = settings.method
    takes_layer = "layer" in inspect.signature(attribution_class(method)).parameters
    if settings.layer and not takes_layer:
        raise JobError(f"explainer.layer: {method} takes no layer. Leave this key out.")
    if takes_layer and not settings.layer:
        settings = replace(settings, layer=_default_layer(method, model))

    is_corrected = method in GUIDED + DEEP_LIFTS and model.differentiable and _captum_alone_differs(settings, model)
    if settings.corrected and not is_corrected:
        raise JobError(f"explainer.corrected: on this model, {method} needs no correction. Leave this key out.")
    return replace(settings, corrected=True if is_corrected else None)


def _default_layer(method: str, model: Classifier) -> str:
    x = model.probe_inputs[:1]
    net = hookable(model.net, x)
    name = last_block(net, modules_by_name(net), x)
    if name is None:
        raise JobError(
            f"explainer.name: {method} takes the output of the last block of convolutions, and this model doesn't end "
            "in one. Name an `explainer.layer` whose output is a map of the image, or use `integrated-gradients`."
        )
    return name


def _captum_alone_differs(settings: Captum, model: Classifier) -> bool:
    """Would captum's own hooks give other scores? It is tried on fixed inputs, so it depends on the model alone."""
    # These simpler methods have the same hooks. Grad-CAM's map could be zero, and hide a difference.
    method = settings.method.removesuffix("Shap").replace("GuidedGradCam", "GuidedBackprop")
    layer = settings.layer if method.startswith("Layer") else None
    x = model.probe_inputs
    ours, captums = (on_network(method, layer, model.net, x[:1], corrected) for corrected in (True, False))
    # Against the opposite of an input, many activations change sides.
    arguments = {"baselines": -x.flip(0)} if method in DEEP_LIFTS else {}
    try:
        with warnings.catch_warnings(action="ignore"), torch.enable_grad():
            right = ours.attribute(x.clone().requires_grad_(), target=0, **arguments)
            found = captums.attribute(x.clone().requires_grad_(), target=0, **arguments)
        return not close(found.detach(), right.detach())
    except Exception:  # If it is ours that fails, the pre-flight will say how.
        return True
