"""The layers of a `Chain`. Their weights are frozen, so each needs only its input's gradient."""

from collections.abc import Callable
from itertools import product
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from fpray.models import torch_internals
from fpray.models.linear import packed, unchecked_dense

FEW_CHANNELS = 4
"""oneDNN works on sixteen channels at a time, so it wastes most of its work on an image's one or three."""
POOL_SIZE = 2

Backward = Callable[[Tensor], Tensor]
"""From the gradient at a layer's output to the gradient at its input."""


class ChainLayer(Protocol):
    """A layer that knows its own way back."""

    def forward(self, x: Tensor) -> Tensor:
        """The output, where no gradient will be asked for."""

    def forward_and_back(self, x: Tensor) -> tuple[Tensor, Backward]:
        """The output, and the way back for this input."""


class Conv:
    """A convolution with a stride of one. Its gradient is a convolution too, and torch is a little better at those."""

    def __init__(self, conv: nn.Conv2d) -> None:
        assert not isinstance(conv.padding, str)
        self.conv = conv
        self.padding = conv.padding
        self.back_padding = [size - 1 - pad for size, pad in zip(conv.kernel_size, conv.padding, strict=True)]
        self.flipped = conv.weight.flip(2, 3).transpose(0, 1).contiguous(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv2d(x, self.conv.weight, self.conv.bias, padding=self.padding)

    def forward_and_back(self, x: Tensor) -> tuple[Tensor, Backward]:
        return self.forward(x), lambda gradient: functional.conv2d(gradient, self.flipped, padding=self.back_padding)


class NarrowConv(Conv):
    """A convolution that reads few channels. Its gradient is faster as one product of matrices."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__(conv)
        self.taps = conv.weight.flatten(1).T.contiguous()
        """(taps, output channels). A tap is one input channel at one place in the kernel."""

    def forward_and_back(self, x: Tensor) -> tuple[Tensor, Backward]:
        return self.forward(x), self._backward

    def _backward(self, gradient: Tensor) -> Tensor:
        batch_size, _, height, width = gradient.shape
        _, n_channels, kernel_height, kernel_width = self.conv.weight.shape
        by_pixel = gradient.permute(0, 2, 3, 1).flatten(0, 2)
        by_tap = unchecked_dense(self.taps, by_pixel)
        by_tap = by_tap.view(n_channels, kernel_height, kernel_width, batch_size, height, width)

        # Each input pixel gets the sum over the taps that read it. torch's `fold` does that one number at a time.
        padded = gradient.new_zeros(n_channels, batch_size, height + kernel_height - 1, width + kernel_width - 1)
        for row, column in product(range(kernel_height), range(kernel_width)):
            padded[..., row : row + height, column : column + width].add_(by_tap[:, row, column])
        above, beside = self.padding
        return functional.pad(padded.transpose(0, 1), (-beside, -beside, -above, -above)).contiguous()


class Linear:
    """A linear layer through oneDNN, in both directions."""

    def __init__(self, linear: nn.Linear) -> None:
        self.product = packed(linear.weight, linear.bias)
        self.backward = packed(linear.weight.T)

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x.detach())

    def forward_and_back(self, x: Tensor) -> tuple[Tensor, Backward]:
        return self.forward(x), self.backward


class Relu:
    """A ReLU in place. It must follow a layer whose output is the chain's own, and not the caller's input."""

    def forward(self, x: Tensor) -> Tensor:
        return x.relu_()

    def forward_and_back(self, x: Tensor) -> tuple[Tensor, Backward]:
        output = self.forward(x)
        return output, lambda gradient: torch_internals.relu_backward(gradient, output)


class MaxPool:
    """2 x 2 max pooling. torch always works out which input won, and only a gradient needs that."""

    def forward(self, x: Tensor) -> Tensor:
        rows = torch.maximum(x[:, :, :-1:2], x[:, :, 1::2])
        return torch.maximum(rows[..., :-1:2], rows[..., 1::2])

    def forward_and_back(self, x: Tensor) -> tuple[Tensor, Backward]:
        pooled, winners = functional.max_pool2d(x, POOL_SIZE, return_indices=True)
        return pooled, lambda gradient: torch_internals.max_pool_backward(gradient, x, POOL_SIZE, winners)


class Flatten:
    """On the way back it gives images the layout in which convolutions are fastest."""

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1)

    def forward_and_back(self, x: Tensor) -> tuple[Tensor, Backward]:
        shape = x.shape

        def backward(gradient: Tensor) -> Tensor:
            gradient = gradient.view(shape)
            are_images = gradient.ndim == 4
            return gradient.contiguous(memory_format=torch.channels_last) if are_images else gradient

        return self.forward(x), backward


def chain_layer(module: nn.Module) -> ChainLayer | None:
    """The layer that does the same as this module, if there is one. A subclass may do anything, and has none."""
    if not torch_internals.is_untouched(module):
        return None
    if type(module) is nn.Conv2d and _is_simple(module):
        return NarrowConv(module) if module.in_channels <= FEW_CHANNELS else Conv(module)
    if type(module) is nn.Linear:
        return Linear(module)
    if type(module) is nn.ReLU:
        return Relu()
    if _is_same(module, nn.MaxPool2d(POOL_SIZE)):
        return MaxPool()
    if _is_same(module, nn.Flatten()):
        return Flatten()
    return None


def _is_simple(conv: nn.Conv2d) -> bool:
    if conv.padding_mode != "zeros" or isinstance(conv.padding, str):
        return False
    if {*conv.stride, *conv.dilation, conv.groups} != {1}:
        return False
    return all(pad < size for size, pad in zip(conv.kernel_size, conv.padding, strict=True))


def _is_same(module: nn.Module, example: nn.Module) -> bool:
    """A module's `repr` shows its options."""
    return type(module) is type(example) and repr(module) == repr(example)
