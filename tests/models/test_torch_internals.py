"""Each private part of torch that fpray uses, against torch's public way to the same result."""

from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.nn import functional

from fpray.core.fingerprint import BOOKKEEPING
from fpray.models import torch_internals


@contextmanager
def relying_on(part):
    try:
        yield
    except Exception as error:
        pytest.fail(f"torch {torch.__version__} has changed {part}. Mend fpray/models/torch_internals.py. {error!r}")


def test_children_keep_their_order_and_repeats_and_leave_out_none():
    relu, linear = nn.ReLU(), nn.Linear(1, 1)
    net = nn.Sequential(relu, linear, relu)
    net.add_module("absent", None)
    with relying_on("`Module._modules`"):
        assert torch_internals.children_in_order(net) == [("0", relu), ("1", linear), ("2", relu)]


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_a_hook_of_any_kind_is_seen_until_it_is_removed(kind):
    layer = nn.ReLU()
    with relying_on(f"where a module keeps its {kind} hooks"):
        with getattr(layer, f"register_{kind}_hook")(print):
            assert not torch_internals.is_untouched(layer)
        assert torch_internals.is_untouched(layer)


def test_a_module_keeps_its_values_under_the_names_that_ids_are_hashes_of():
    names = vars(nn.Conv2d(1, 1, 1)).keys() - BOOKKEEPING
    private = {name for name in names if name.startswith("_")}
    expected = {"_parameters", "_buffers", "_reversed_padding_repeated_twice"}
    assert private == expected, f"Under torch {torch.__version__} ids would change. Mend fpray/core/fingerprint.py."


def test_a_forward_that_is_set_on_the_instance_is_seen():
    layer = nn.ReLU()
    layer.forward = torch.tanh
    assert not torch_internals.is_untouched(layer)


def test_the_version_rises_with_a_change_in_place_and_with_no_other():
    x = torch.ones(2)
    with relying_on("`Tensor._version`"):
        before = torch_internals.version_of(x)
        x.relu()
        assert torch_internals.version_of(x) == before
        x.relu_()
        assert torch_internals.version_of(x) > before


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("has_bias", [True, False])
def test_onednn_computes_a_linear_layer(has_bias):
    torch.manual_seed(0)
    x, weight = torch.randn(3, 2, 5), torch.randn(4, 5)
    bias = torch.randn(8)[::2] if has_bias else None
    expected = functional.linear(x, weight, bias)
    with relying_on("`torch.ops.mkldnn._linear_pointwise`"):
        torch.testing.assert_close(torch_internals.onednn_linear(x, weight, bias), expected)
    with relying_on("`torch.ops.mkldnn._reorder_linear_weight`"):
        ordered = torch_internals.onednn_ordered(weight)
        torch.testing.assert_close(torch_internals.onednn_linear(x, ordered, bias), expected)


def test_the_backward_steps_are_autograds():
    torch.manual_seed(0)
    x = torch.randn(2, 3, 5, 7, requires_grad=True)

    output = x.relu()
    gradient = torch.randn_like(output)
    (expected,) = torch.autograd.grad(output, x, gradient)
    with relying_on("`torch.ops.aten.threshold_backward`"):
        assert torch_internals.relu_backward(gradient, output).equal(expected)

    output, winners = functional.max_pool2d(x, 2, return_indices=True)
    gradient = torch.randn_like(output)
    (expected,) = torch.autograd.grad(output, x, gradient)
    with relying_on("`torch.ops.aten.max_pool2d_with_indices_backward`"):
        assert torch_internals.max_pool_backward(gradient, x, 2, winners).equal(expected)
