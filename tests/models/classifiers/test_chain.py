"""The chain against torch's module and autograd, when it is sound and when it is not."""

import pickle

import pytest
import torch
from support import demo_net, images
from torch import nn

from fpray.inputs.image.medium import ImageMedium
from fpray.models import torch_internals
from fpray.models.classifiers import chain_layers
from fpray.models.classifiers.architectures import small_cnn
from fpray.models.classifiers.images import adopt_images
from fpray.models.classifiers.settings import ImageModel

MAX_POOL_BACKWARD = torch_internals.max_pool_backward


def adopted(net, shape=(1, 28, 28), dtype="float32"):
    return adopt_images(net, ImageMedium(shape), ImageModel(source="-", dtype=dtype))


def assert_as_torch(model, x):
    target = torch.arange(len(x)) % model.n_classes
    leaf = x.clone().requires_grad_()
    logits = model.net(leaf.clone())
    (gradients,) = torch.autograd.grad(logits[range(len(x)), target].sum(), leaf)
    untouched = x.clone()
    torch.testing.assert_close(model.logits(x), logits)
    torch.testing.assert_close(tuple(model.differentiate(x, target)), (gradients, logits))
    assert x.equal(untouched)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 13, 18), (6, 8, 8)], ids=str)
def test_a_sound_chain_is_used_and_gives_torchs_results(shape, dtype):
    torch.manual_seed(0)
    model = adopted(small_cnn(shape, 4), shape, dtype)
    x = torch.randn(5, *shape, dtype=model.dtype)
    x[:, :, :6] = 0  # Ties in the pooling must fall as torch's do.
    assert model.chain is not None
    assert_as_torch(model, x)


@pytest.mark.parametrize(
    "first",
    [nn.ReLU(), nn.Tanh(), nn.MaxPool2d(2, 1), nn.Conv2d(1, 1, 3, stride=2), nn.Conv2d(1, 1, 3, padding="same")],
    ids=str,
)
def test_a_network_with_any_other_layer_is_left_to_torch_in_silence(first, caplog):
    net = nn.Sequential(first, nn.Conv2d(1, 2, 3), nn.Flatten(), nn.LazyLinear(3))
    x = images(2) - 0.5
    net(x)
    model = adopted(net)
    assert model.chain is None and not caplog.records
    assert_as_torch(model, x)


def last_of_a_tie_wins(gradient, x, size, winners):
    _, mirrored_winners = nn.functional.max_pool2d(x.flip(2, 3), size, return_indices=True)
    return MAX_POOL_BACKWARD(gradient.flip(2, 3), x.flip(2, 3), size, mirrored_winners).flip(2, 3)


def missing(*arguments):
    raise AttributeError("torch has no such operator")


FAULTS = {
    "the logits alone": (chain_layers.MaxPool, "forward", lambda self, x: x[:, :, ::2, ::2].clone()),
    "the gradients alone": (torch_internals, "relu_backward", lambda gradient, output: gradient),
    "ties alone": (torch_internals, "max_pool_backward", last_of_a_tie_wins),
    "an operator that is gone": (torch_internals, "max_pool_backward", missing),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_sabotaged_chain_is_caught_and_the_results_stay_right(fault, monkeypatch, caplog):
    monkeypatch.setattr(*FAULTS[fault])
    model = adopted(demo_net())
    assert model.chain is None and model.differentiable
    assert "Using plain torch" in caplog.text
    assert_as_torch(model, images(4))


def test_a_hook_on_all_modules_is_obeyed_though_no_layer_shows_it():
    def doubling(module, inputs, output):
        return 2 * output if isinstance(module, nn.Conv2d) else output

    with nn.modules.module.register_module_forward_hook(doubling):
        assert_as_torch(adopted(demo_net()), images(4))


def test_each_process_checks_the_chain_for_itself(monkeypatch):
    model = adopted(demo_net())
    assert model.chain is not None
    sent = pickle.dumps(model)
    monkeypatch.setattr(*FAULTS["the gradients alone"])
    received = pickle.loads(sent)
    assert received.chain is None
    assert_as_torch(received, images(4))
