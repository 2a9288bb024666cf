"""Get a process ready for many exact passes on a device, and give a caller's process back as it was."""

import ctypes
import platform
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import torch

from fpray.core.errors import RunError
from fpray.core.global_seeds import streams_kept
from fpray.core.gpus import working_gpu

# Two options of glibc's `mallopt`, numbered as in malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
FREE_BYTES_TO_KEEP = 256 << 20
LARGEST_HEAP_BLOCK = 32 << 20
NEARLY_LARGEST_HEAP_BLOCK = 31 << 20

_is_borrowed = ContextVar("is_borrowed", default=False)


class Switch(NamedTuple):
    """One of torch's settings."""

    read: Callable[[], Any]
    write: Callable[[Any], object]


def default_device() -> str:
    """The GPU, if there is one that can be used."""
    try:
        return working_gpu()
    except RunError as error:
        if torch.accelerator.device_count() > 0:
            warnings.warn(f"fpray works on the CPU: {error}", stacklevel=2)
        return "cpu"


def prepare(device: str) -> None:
    """Make a GPU exact and repeatable, or make a CPU's allocator fast. It holds for the whole process."""
    if device != "cpu":
        # TF32 keeps 10 bits, and that decides the sign of many a score.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.deterministic = True
        # Torch compiles these at their first use, and many a node has no C compiler.
        for switch in _switches_of_compiled_kernels():
            switch.write(False)
    elif platform.libc_ver()[0] == "glibc":
        _keep_freed_memory()


def _keep_freed_memory() -> None:
    """By default each layer's output is handed back to the kernel and faulted in again: 40% of the time."""
    libc = ctypes.CDLL(None)
    if _is_borrowed.get():
        # What `mallopt` sets can't be read or undone. But glibc raises both limits by itself when a program frees a
        # large block, unless the user has set them.
        libc.malloc.restype = ctypes.c_void_p
        libc.free(ctypes.c_void_p(libc.malloc(NEARLY_LARGEST_HEAP_BLOCK)))
    else:
        libc.mallopt(M_TRIM_THRESHOLD, FREE_BYTES_TO_KEEP)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK)


@contextmanager
def borrowed_process() -> Iterator[None]:
    """After the block, torch's settings and the global random states are as before, whoever changed them in it."""
    with ExitStack() as stack:
        stack.callback(_is_borrowed.reset, _is_borrowed.set(True))
        stack.enter_context(streams_kept())
        for switch in reversed(_switches()):
            stack.callback(_put_back, switch, _position(switch))
        stack.enter_context(torch.inference_mode(False))  # Under the caller's, no model would have a gradient.
        yield


def _switches() -> list[Switch]:
    """In the order in which they are put back. Torch has two ways to set TF32, and the older one sets the newer too."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    with_precision = [backends, cudnn, cudnn.conv, cudnn.rnn, backends.cuda.matmul, mkldnn.matmul, mkldnn.conv]
    return [
        Switch(torch.get_num_threads, torch.set_num_threads),
        Switch(torch.get_default_dtype, torch.set_default_dtype),
        Switch(torch.is_grad_enabled, torch.set_grad_enabled),
        Switch(_flushes_denormals, torch.set_flush_denormal),
        Switch(torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        Switch(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        *(_attribute(cudnn, name) for name in ("enabled", "benchmark", "deterministic", "allow_tf32")),
        *(_attribute(owner, "fp32_precision") for owner in with_precision),
        *_switches_of_compiled_kernels(),
    ]


def _switches_of_compiled_kernels() -> list[Switch]:
    """Those that a newer torch puts in the place of some of its own, one for each language that they are written in."""
    native: Any = getattr(torch.backends, "python_native", None)
    return [_attribute(getattr(native, name), "enabled") for name in native.available_dsls] if native else []


def _attribute(owner: object, name: str) -> Switch:
    return Switch(partial(getattr, owner, name), partial(setattr, owner, name))


def _flushes_denormals() -> bool:
    """Torch can't be asked, but the setting is the processor's, and so holds for Python's floats too."""
    return sys.float_info.min / 2 == 0


def _position(switch: Switch) -> Any:
    try:
        return switch.read()
    except RuntimeError:  # Torch refuses to answer in the older way about TF32 that was set in the newer.
        return None


def _put_back(switch: Switch, position: Any) -> None:
    """One that is unchanged is left alone, since to set a default can be another thing than to inherit it."""
    if position is not None and _position(switch) != position:
        switch.write(position)
