"""All that fpray uses of captum's private parts: the rules of its LRP, and how a layer comes by one.

`test_captum_internals.py` fails when captum changes any of it.
"""

from typing import TYPE_CHECKING

from torch import nn

if TYPE_CHECKING:
    from captum.attr._utils.lrp_rules import PropagationRule


def takes_rule(layer: nn.Module) -> bool:
    """Is this a layer to which captum would give a rule of its own choice, if it had none?"""
    from captum.attr._core.lrp import SUPPORTED_LAYERS_WITH_RULES

    return type(layer) in SUPPORTED_LAYERS_WITH_RULES


def exempt_from_rules(layer: nn.Module) -> None:
    """Let the plain gradient pass through a layer that captum would refuse as unknown."""
    # captum asks for no rule from a module with children. This child is of a kind that needs none either.
    layer.add_module("unused", nn.Dropout())


def give_epsilon_rule(layer: nn.Module, epsilon: float) -> None:
    """In captum's next call, relevance passes this layer in proportion to all contributions."""
    from captum.attr._utils.lrp_rules import EpsilonRule

    _give(layer, EpsilonRule(), epsilon)


def give_z_plus_rule(layer: nn.Module, epsilon: float) -> None:
    """In captum's next call, relevance passes this layer by its positive weights alone."""
    from captum.attr._utils.lrp_rules import Alpha1_Beta0_Rule

    _give(layer, Alpha1_Beta0_Rule(set_bias_to_zero=True), epsilon)


def give_gamma_rule(layer: nn.Module, epsilon: float, gamma: float) -> None:
    """In captum's next call, this layer's positive weights count 1 + gamma times."""
    from captum.attr._utils.lrp_rules import GammaRule

    _give(layer, GammaRule(gamma), epsilon)


def _give(layer: nn.Module, rule: "PropagationRule", epsilon: float) -> None:
    rule.STABILITY_FACTOR = epsilon
    vars(layer)["rule"] = rule
