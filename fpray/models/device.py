"""Get a process ready for many exact passes on a device."""

import ctypes
import platform

import torch

# Two options of glibc's `mallopt`, numbered as in malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
FREE_BYTES_TO_KEEP = 256 << 20
LARGEST_HEAP_BLOCK = 32 << 20


def prepare(device: str) -> None:
    """Make a GPU exact and repeatable, or make a CPU's allocator fast. It holds for the whole process."""
    if device.startswith("cuda"):
        # TF32 keeps 10 bits, and that decides the sign of many a score.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.deterministic = True
    elif platform.libc_ver()[0] == "glibc":
        # By default each layer's output is handed back to the kernel and faulted in again: 40% of the time.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, FREE_BYTES_TO_KEEP)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK)
