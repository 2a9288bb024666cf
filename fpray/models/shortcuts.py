"""The same logits, bit for bit, for less work where no gradient is wanted."""

import torch
from torch import Tensor, nn


class PoolThenRelu(nn.Module):
    """ReLU and 2 x 2 max pooling commute, and without a gradient nobody needs to know which input won."""

    def forward(self, x: Tensor) -> Tensor:
        x = torch.maximum(x[:, :, :-1:2], x[:, :, 1::2])
        return torch.maximum(x[..., :-1:2], x[..., 1::2]).relu_()


def forward_only(net: nn.Module) -> nn.Module:
    """A network that shares `net`'s weights. Only plain `nn.Sequential`s are looked into."""
    if not _is_plain(net, nn.Sequential):
        return net
    layers: list[nn.Module] = []
    for layer in net._modules.values():
        assert layer is not None
        if layers and _is_plain(layers[-1], nn.ReLU) and _halves(layer):
            layers[-1] = PoolThenRelu()
        else:
            layers.append(forward_only(layer))
    return nn.Sequential(*layers)


def _is_plain(layer: nn.Module, kind: type) -> bool:
    return type(layer) is kind and not (layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer))


def _halves(layer: nn.Module) -> bool:
    return _is_plain(layer, nn.MaxPool2d) and repr(layer) == repr(nn.MaxPool2d(2))
