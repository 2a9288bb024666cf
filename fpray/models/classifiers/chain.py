"""The same network for less work on a CPU: a plain `nn.Sequential` of common layers, run without autograd.

Its logits and gradients differ from torch's by rounding alone, which `checked_chain` makes sure of before it is used.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from fpray.models.classifiers.autograd import Differentiated, by_autograd
from fpray.models.classifiers.chain_layers import ChainLayer, Conv, Linear, MaxPool, Relu, chain_layer
from fpray.models.rounding import close, passes_check
from fpray.models.torch_internals import children_in_order, is_untouched

IDLE_IN_EVALUATION = (nn.Dropout, nn.Identity)
MAX_ROWS_AT_A_KINK = 1
"""Where a ReLU's input is within rounding of zero, the gradient may fall either way. That is rare, and is no fault."""


class Chain:
    """Layers that run one after another."""

    def __init__(self, layers: list[ChainLayer]) -> None:
        self.layers = layers

    def logits(self, x: Tensor) -> Tensor:
        """The network's output."""
        for layer in self.layers:
            x = layer.forward(x)
        return x

    def gradients(self, x: Tensor, target: Tensor) -> Differentiated:
        """Differentiate each row's target logit."""
        ways_back = []
        for layer in self.layers:
            x, backward = layer.forward_and_back(x)
            ways_back.append(backward)
        logits = x

        gradient = functional.one_hot(target, logits.shape[1]).to(logits)
        while ways_back:
            # Taken off the list, so that what a layer kept is freed as soon as it has served.
            backward = ways_back.pop()
            gradient = backward(gradient)
        return Differentiated(gradient, logits)


def checked_chain(net: nn.Module, probe: Tensor) -> Chain | None:
    """The network as a chain, if it is one and gives torch's logits and gradients on this batch of inputs."""
    chain = as_chain(net)
    if chain is None:
        return None
    agrees = passes_check("fpray's own pass through an nn.Sequential", lambda: _agrees(chain, net, probe))
    if not agrees:
        return None
    # The check has made the backward pass copy the weights, which an explainer without gradients shouldn't hold.
    return as_chain(net)


def as_chain(net: nn.Module) -> Chain | None:
    """The network as a chain that has not been checked, or None if it has a layer that a chain can't run."""
    layers: list[ChainLayer] = []
    for module in _unnested(net):
        if type(module) in IDLE_IN_EVALUATION and is_untouched(module):
            continue
        layer = chain_layer(module)
        if layer is None:
            return None
        if isinstance(layer, Relu) and not _has(layers, Conv, Linear):
            return None  # It would change the caller's input.
        if isinstance(layer, MaxPool) and _has(layers[-1:], Relu):
            # Pooling commutes with ReLU, and leaves it a quarter of the work.
            layers.insert(-1, layer)
        else:
            layers.append(layer)
    if _has(layers, MaxPool) and not _has(layers, Conv):
        return None  # Only a convolution shows that the input has the four dimensions that `MaxPool` expects.
    return Chain(layers)


def _has(layers: list[ChainLayer], *kinds: type) -> bool:
    return any(isinstance(layer, kinds) for layer in layers)


def _unnested(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential and is_untouched(module):
        for _, child in children_in_order(module):
            yield from _unnested(child)
    else:
        yield module


@torch.no_grad()
def _agrees(chain: Chain, net: nn.Module, probe: Tensor) -> bool:
    # A masked input is flat in places, where ties in the pooling must fall as torch's do.
    masked = probe.clone()
    masked[..., : masked.shape[-1] // 2] = 0
    x = torch.cat([probe, masked])

    logits = chain.logits(x)
    target = torch.arange(len(x)) % logits.shape[1]
    actual = chain.gradients(x, target)
    expected = by_autograd(net, x, target)
    if not close(logits, expected.logits) or not close(actual.logits, expected.logits):
        return False
    pairs = zip(actual.gradients, expected.gradients, strict=True)
    differing_rows = [row for row, pair in enumerate(pairs) if not close(*pair)]
    return len(differing_rows) <= MAX_ROWS_AT_A_KINK
