"""The same network for less work on a CPU. Its weights are frozen, so each layer needs only its input's gradient.

Only plain `nn.Sequential`s are looked into. Outputs and gradients differ from torch's own by rounding alone.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from fpray.models.device import dense, packed

FEW_CHANNELS = 4
"""oneDNN works on sixteen channels at a time, so it wastes most of its work on an image's one or three."""


class Layer(Protocol):
    def forward(self, x: Tensor, remember: bool) -> tuple[Tensor, Any]:
        """The output and, if asked, what `backward` will need."""

    def backward(self, gradient: Tensor, memo: Any) -> Tensor: ...


class Conv:
    """With a stride of one, its gradient is a convolution too, and torch is better at those."""

    def __init__(self, conv: Any) -> None:
        self.conv = conv
        self.flipped = conv.weight.flip(2, 3).transpose(0, 1).contiguous(memory_format=torch.channels_last)
        self.padding = [size - 1 - pad for size, pad in zip(conv.kernel_size, conv.padding, strict=True)]
        self.taps = conv.weight.flatten(1).T.contiguous() if conv.in_channels <= FEW_CHANNELS else None

    def forward(self, x: Tensor, remember: bool) -> tuple[Tensor, Any]:
        return functional.conv2d(x, self.conv.weight, self.conv.bias, padding=self.conv.padding), x.shape[2:]

    def backward(self, gradient: Tensor, memo: Any) -> Tensor:
        if self.taps is None:
            return functional.conv2d(gradient, self.flipped, padding=self.padding)
        spread = dense(self.taps, gradient.permute(0, 2, 3, 1).flatten(0, 2))
        spread = spread.view(len(self.taps), len(gradient), -1).transpose(0, 1)
        return functional.fold(spread, memo, self.conv.kernel_size, padding=self.conv.padding)


class Linear:
    def __init__(self, linear: Any) -> None:
        self.weight, self.there = linear.weight, packed(linear.weight, linear.bias)

    @cached_property
    def back(self) -> Callable[[Tensor], Tensor]:
        return packed(self.weight.T)

    def forward(self, x: Tensor, remember: bool) -> tuple[Tensor, Any]:
        return self.there(x.detach()), None

    def backward(self, gradient: Tensor, memo: Any) -> Tensor:
        return self.back(gradient)


class Relu:
    """In place: it follows a layer whose output is ours."""

    def forward(self, x: Tensor, remember: bool) -> tuple[Tensor, Any]:
        return x.relu_(), x

    def backward(self, gradient: Tensor, memo: Any) -> Tensor:
        return torch.ops.aten.threshold_backward(gradient, memo, 0)


class Halve:
    """2 x 2 max pooling. Without a gradient, nobody needs to know which input won."""

    def forward(self, x: Tensor, remember: bool) -> tuple[Tensor, Any]:
        if remember:
            pooled, winners = functional.max_pool2d(x, 2, return_indices=True)
            return pooled, (x, winners)
        x = torch.maximum(x[:, :, :-1:2], x[:, :, 1::2])
        return torch.maximum(x[..., :-1:2], x[..., 1::2]), None

    def backward(self, gradient: Tensor, memo: Any) -> Tensor:
        return torch.ops.aten.max_pool2d_with_indices_backward(gradient, memo[0], 2, 2, 0, 1, False, memo[1])


class Flatten:
    def forward(self, x: Tensor, remember: bool) -> tuple[Tensor, Any]:
        return x.flatten(1), x.shape

    def backward(self, gradient: Tensor, memo: Any) -> Tensor:
        return (
            gradient.view(memo).contiguous(memory_format=torch.channels_last) if len(memo) == 4 else gradient.view(memo)
        )


class Chain:
    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers

    def logits(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x, _ = layer.forward(x, False)
        return x

    def gradients(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Of each row's target logit, and the logits."""
        memos = []
        for layer in self.layers:
            x, memo = layer.forward(x, True)
            memos.append(memo)
        gradient = functional.one_hot(target, x.shape[1]).to(x)
        for layer in reversed(self.layers):
            gradient = layer.backward(gradient, memos.pop())
        return gradient, x


def as_chain(net: nn.Module) -> Chain | None:
    """None unless every layer is one of those above."""
    layers: list[Layer] = []
    for module in _unnested(net):
        if _is_plain(module, nn.Dropout) or _is_plain(module, nn.Identity):
            continue
        if (layer := _shortcut(module)) is None or (isinstance(layer, Relu) and not any(map(_is_weighted, layers))):
            return None
        # Pooling commutes with ReLU, and leaves it a quarter of the work.
        layers.insert(len(layers) - (isinstance(layer, Halve) and bool(layers) and isinstance(layers[-1], Relu)), layer)
    kinds = set(map(type, layers))
    # Only a convolution shows that the input has four dimensions.
    return Chain(layers) if Conv in kinds or Halve not in kinds else None


def _is_weighted(layer: Layer) -> bool:
    return isinstance(layer, Conv | Linear)


def _unnested(module: nn.Module) -> Iterator[Any]:
    if _is_plain(module, nn.Sequential):
        for inner in filter(lambda inner: inner is not None, module._modules.values()):
            yield from _unnested(inner)  # type: ignore[arg-type]
    else:
        yield module


def _shortcut(module: Any) -> Layer | None:
    if _is_plain(module, nn.Conv2d) and module.padding_mode == "zeros" and not isinstance(module.padding, str):
        inside = all(pad < size for size, pad in zip(module.kernel_size, module.padding, strict=True))
        return Conv(module) if inside and {*module.stride, *module.dilation, module.groups} == {1} else None
    if _is_plain(module, nn.Linear):
        return Linear(module)
    simple: dict[str, Any] = {
        repr(nn.ReLU()): Relu,
        repr(nn.ReLU(inplace=True)): Relu,
        repr(nn.MaxPool2d(2)): Halve,
        repr(nn.Flatten()): Flatten,
    }
    plain = any(_is_plain(module, kind) for kind in (nn.ReLU, nn.MaxPool2d, nn.Flatten))
    return simple[repr(module)]() if plain and repr(module) in simple else None


def _is_plain(layer: nn.Module, kind: type) -> bool:
    hooked = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
    return type(layer) is kind and not (hooked or "forward" in vars(layer))
