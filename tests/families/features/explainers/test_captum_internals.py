"""Each private part of captum that fpray uses is still there, and still does what fpray counts on."""

import pytest
import torch
from captum.attr import LRP
from torch import nn

from fpray.families.features.explainers import captum_internals

MOVED = "captum has changed a private part of its LRP. Mend explainers/captum_internals.py."
BIAS = 2.0


def layer():
    """On an input of ones its contributions are 3 and -1. With the bias they make 4."""
    linear = nn.Linear(2, 1)
    linear.weight.data = torch.tensor([[3.0, -1.0]])
    linear.bias.data = torch.tensor([BIAS])
    return linear


def relevance(*layers):
    return LRP(nn.Sequential(*layers)).attribute(torch.ones(1, 2, requires_grad=True), target=0)[0].tolist()


def or_moved(function, *arguments):
    try:
        return function(*arguments)
    except (ImportError, AttributeError, TypeError) as error:
        pytest.fail(f"{MOVED} {error!r}")


@pytest.mark.parametrize(
    ("give_rule", "arguments", "expected"),
    [
        (captum_internals.give_epsilon_rule, [1.0], [4 * 3 / (4 + 1), 4 * -1 / (4 + 1)]),
        (captum_internals.give_z_plus_rule, [1.0], [4 * 3 / (3 + 1), 0]),
        (captum_internals.give_gamma_rule, [1.0, 2.0], [4 * 9 / (8 + BIAS + 1), 4 * -1 / (8 + BIAS + 1)]),
    ],
    ids=["epsilon", "z+", "gamma"],
)
def test_captum_follows_the_rule_and_the_epsilon_that_a_layer_is_given(give_rule, arguments, expected):
    linear = layer()
    or_moved(give_rule, linear, *arguments)
    assert relevance(linear) == pytest.approx(expected), MOVED


def test_captum_lists_the_layers_that_take_a_rule():
    assert or_moved(captum_internals.takes_rule, nn.Linear(1, 1)), MOVED
    assert or_moved(captum_internals.takes_rule, nn.MaxPool2d(2)), MOVED
    assert not or_moved(captum_internals.takes_rule, nn.ReLU()), MOVED


def test_captum_asks_for_no_rule_from_an_exempt_layer():
    flatten = nn.Flatten()
    captum_internals.exempt_from_rules(flatten)
    assert or_moved(relevance, flatten, layer()) == pytest.approx([3, -1]), MOVED
