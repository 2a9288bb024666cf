"""Get a process ready for many exact passes on a device."""

import ctypes
import platform
from collections.abc import Callable

import torch
from torch import Tensor, nn

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def prepare(device: str) -> None:
    if device.startswith("cuda"):
        # TF32 keeps 10 bits, and that decides the sign of many a score.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.deterministic = True
    elif platform.libc_ver()[0] == "glibc":
        # By default each layer's output is handed back to the kernel and faulted in again: 40% of the time.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)


def _suits_onednn(tensor: Tensor) -> bool:
    plain = tensor.requires_grad or not tensor.numel() or not torch.backends.mkldnn.is_available()
    return tensor.is_cpu and tensor.dtype == torch.float32 and not plain


def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear`, through oneDNN where that applies: on AMD processors it is twice as fast as torch's MKL."""
    if not (_suits_onednn(x) and _suits_onednn(weight)):
        return nn.functional.linear(x, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias if bias is None else bias.contiguous(), "none", [], "")


def packed(weight: Tensor, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """`dense` with a copy of the weights in oneDNN's own order, which it would otherwise make at every call."""
    if not _suits_onednn(weight):
        return lambda x: nn.functional.linear(x, weight, bias)
    ordered = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 256)
    bias = bias if bias is None else bias.contiguous()
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, ordered, bias, "none", [], "")


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return dense(input, self.weight, self.bias)


def with_dense_layers(net: nn.Module) -> nn.Module:
    for layer in net.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Dense
    return net
