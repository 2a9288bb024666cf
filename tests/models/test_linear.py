"""oneDNN's linear layers against torch's, when they are sound and when they are not."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from fpray.models import linear
from fpray.models.torch_internals import onednn_linear

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


def through_dense(layer):
    return lambda x: linear.dense(x, layer.weight, layer.bias)


def through_packed(layer):
    return linear.packed(layer.weight, layer.bias)


WAYS = pytest.mark.parametrize("way", [through_dense, through_packed, linear.with_dense_layers])


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return nn.Linear(20, 7).requires_grad_(False)


def assert_right(product, layer):
    x = torch.randn(5, 3, 20)
    torch.testing.assert_close(product(x), functional.linear(x, layer.weight, layer.bias))


def without_bias(x, weight, bias):
    return onednn_linear(x, weight, None)


def missing(*arguments, **keywords):
    raise AttributeError("torch has no such operator")


@WAYS
def test_a_sound_fast_path_is_checked_once_and_then_used(way, layer, monkeypatch, caplog):
    shapes = []

    def noting(x, weight, bias):
        shapes.append(tuple(x.shape))
        return onednn_linear(x, weight, bias)

    monkeypatch.setattr(linear, "onednn_linear", noting)
    product = way(layer)
    assert_right(product, layer)
    assert_right(product, layer)
    assert shapes == [(linear.PROBE_ROWS, 20), (5, 3, 20), (5, 3, 20)]
    assert not caplog.records


@WAYS
@pytest.mark.parametrize(("fault", "words"), [(without_bias, "disagrees"), (missing, "no such operator")])
def test_a_fast_path_that_is_wrong_or_raises_is_left_for_torch(way, fault, words, layer, monkeypatch, caplog):
    monkeypatch.setattr(linear, "onednn_linear", fault)
    assert_right(way(layer), layer)
    assert words in caplog.text


def test_a_weight_that_cannot_be_ordered_is_left_for_torch(layer, monkeypatch):
    monkeypatch.setattr(linear, "onednn_ordered", missing)
    assert_right(through_packed(layer), layer)


def test_no_weight_inherits_the_trust_of_an_earlier_one(monkeypatch):
    # Python soon gives a new weight the address of a dead one.
    for product in [onednn_linear, without_bias] * 10:
        monkeypatch.setattr(linear, "onednn_linear", product)
        layer = nn.Linear(20, 7).requires_grad_(False)
        assert_right(through_dense(layer), layer)
        del layer


def test_the_check_draws_no_random_number(layer):
    before = torch.get_rng_state()
    through_dense(layer)(torch.ones(1, 20))
    assert torch.get_rng_state().equal(before)


def test_running_out_of_memory_is_not_held_against_the_fast_path(layer, monkeypatch):
    monkeypatch.setattr(linear, "onednn_ordered", lambda weight: torch.empty(1 << 50))
    with pytest.raises(RuntimeError, match="allocate memory"):
        through_packed(layer)
