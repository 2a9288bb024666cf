"""A swapped attribute is put back as it was, wherever its owner kept it."""

import math

import pytest
import torch
from torch import nn

from fpray.core.swapping import swapped


class Greeter:
    def greet(self):
        return "hello"


class Heir(Greeter):
    pass


def test_an_attribute_is_put_back_even_after_an_error():
    original = math.floor
    with pytest.raises(ZeroDivisionError), swapped(math, "floor", math.ceil):
        assert math.floor(0.5) == 1
        raise ZeroDivisionError
    assert math.floor is original


def test_a_method_is_swapped_on_one_instance_and_leaves_nothing_on_it():
    greeter = Greeter()
    with swapped(greeter, "greet", lambda: "goodbye"):
        assert greeter.greet() == "goodbye"
        assert Greeter().greet() == "hello"
    assert greeter.greet() == "hello"
    assert vars(greeter) == {}


def test_a_class_inherits_again():
    with swapped(Heir, "greet", lambda self: "goodbye"):
        assert Heir().greet() == "goodbye"
        assert Greeter().greet() == "hello"
    assert "greet" not in vars(Heir)


def test_swaps_nest():
    greeter = Greeter()
    with swapped(greeter, "greet", lambda: "outer"):
        with swapped(greeter, "greet", lambda: "inner"):
            assert greeter.greet() == "inner"
        assert greeter.greet() == "outer"
    assert greeter.greet() == "hello"


def test_a_missing_attribute_is_an_error_and_is_not_made():
    greeter = Greeter()
    with pytest.raises(AttributeError, match="gret"), swapped(greeter, "gret", None):
        pass
    assert vars(greeter) == {}


def test_a_torch_module_gets_its_parameter_back():
    layer = nn.Linear(2, 1)
    bias = layer.bias
    with swapped(layer, "bias", nn.Parameter(torch.tensor([7.0]))):
        assert layer(torch.zeros(2)).item() == 7
    assert dict(layer.named_parameters())["bias"] is bias


def test_a_torch_module_gets_its_child_back():
    relu = nn.ReLU()
    net = nn.Sequential(nn.Flatten(), relu)
    x = torch.tensor([[-1.0]])
    with swapped(net, "1", nn.Identity()):
        assert net(x).item() == -1
    assert net[1] is relu
    assert net(x).item() == 0
