"""Get a process ready for many exact passes on a device."""

import ctypes
import platform

import torch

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
