"""A second torch device, `second`, that computes on the CPU and refuses what CUDA refuses.

    import second_device                    # Once in a process, before any backward pass. It can't be undone.
    fpray.trace(model, images, "lime")      # It is torch's accelerator now, and so fpray's default.
    second_device.USAGE.waits               # Where the host would have had to wait for a GPU.

Its tensors are plain ones whose storage points at the CPU's memory, so views, strides, autograd and copying are
torch's own. Each operation runs the CPU's kernel on aliases of that memory.

It shows a tensor on the wrong device, an operation that CUDA lacks, a wait, and memory. It can't show CUDA's rounding,
fused attention, cuDNN, TF32, or a dtype that one of CUDA's kernels lacks. Its random stream is not the CPU's.

It uses private parts of torch, and needs a build for CUDA, whose table of kernels it copies.
"""

import sys
import time
import weakref
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch.utils import _pytree as pytree
from torch.utils import backend_registration

NAME = "second"
WATCHED_FOLDER = "/fpray/"
COPIES = {"aten::copy_", "aten::_copy_from", "aten::_copy_from_and_resize"}
INDEXING = {"aten::index", "aten::index_put_", "aten::_index_put_impl_"}
WAITING = {
    "aten::_local_scalar_dense",
    "aten::_unique2",
    "aten::bincount",
    "aten::equal",
    "aten::masked_select",
    "aten::nonzero",
    "aten::repeat_interleave",
    "aten::unique_consecutive",
    "aten::unique_dim",
}
"""The host needs a value that these compute, or the size of their result."""
PRODUCTS = {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::mv", "aten::addmv", "aten::dot"}
VIEWS = {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "set_", "is_set_to"}
OVERRIDABLE = {"copy_", "convolution", "convolution_backward"}
"""Composite operations that would otherwise ask the device for a kernel of another name."""
CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
aten = torch.ops.aten


@dataclass
class Usage:
    """What has been asked of the device."""

    waits: Counter = field(default_factory=Counter)
    """By their kind, and the line of fpray that caused them."""
    kernels: int = 0
    seconds: float = 0
    """Spent in kernels, which on a GPU would not be the host's time."""
    held_bytes: int = 0
    peak_bytes: int = 0
    capacity: float = float("inf")
    """To hold more bytes is an error, as on a GPU."""

    def reset(self):
        self.waits.clear()
        self.kernels = 0
        self.seconds = 0
        self.peak_bytes = self.held_bytes

    def allocate(self, n_bytes):
        if self.held_bytes + n_bytes > self.capacity:
            raise torch.OutOfMemoryError(f"{NAME} out of memory. Tried to allocate {n_bytes} bytes.")
        self.held_bytes += n_bytes
        self.peak_bytes = max(self.peak_bytes, self.held_bytes)

    def free(self, held):
        """A GPU's allocator would keep the memory, so the time that it takes to give it back is not the host's."""
        began = time.perf_counter()
        self.held_bytes -= held.pop().nbytes()
        self.seconds += time.perf_counter() - began

    def note_wait(self, kind):
        frame = sys._getframe()
        while frame and WATCHED_FOLDER not in frame.f_code.co_filename:
            frame = frame.f_back
        line = f"{frame.f_code.co_filename.rpartition(WATCHED_FOLDER)[2]}:{frame.f_lineno}" if frame else "elsewhere"
        self.waits[kind, line] += 1


USAGE = Usage()
STREAM = torch.Generator()


class Module(backend_registration._DummyBackendModule):
    """`torch.second`, which is what `torch.cuda` is to CUDA."""

    def get_rng_state(self, device=None):
        return STREAM.get_state()

    def set_rng_state(self, state, device=None):
        STREAM.set_state(state)

    def manual_seed(self, seed):
        STREAM.manual_seed(seed + 1)

    manual_seed_all = manual_seed

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def synchronize(self, device=None):
        pass


def is_ours(value):
    return isinstance(value, torch.Tensor) and value.device.type == NAME


def point(tensor, host):
    """Make the device's `tensor` an alias of the CPU's tensor `host`."""
    memory = host.untyped_storage()
    USAGE.allocate(memory.nbytes())
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), torch.device(NAME, 0), memory.nbytes())
    storage.host = [memory]  # This keeps the memory alive, as torch preserves a storage's Python object.
    weakref.finalize(storage, USAGE.free, storage.host)
    layout = (host.storage_offset(), host.shape, host.stride())
    aten.set_.source_Storage_storage_offset.redispatch(CPU_KEYS, tensor, storage, *layout)
    return tensor


def on_device(host):
    return point(torch._C._acc.create_empty_tensor((0,), host.dtype), host)


def on_host(tensor):
    if tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    layout = (tensor.storage_offset(), tensor.shape, tensor.stride())
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage().host[0], *layout)


def check(operation, arguments):
    """Refuse what CUDA would, and note where it would make the host wait."""
    name = operation._schema.name
    if name in COPIES:
        if is_ours(arguments["self"]) != is_ours(arguments["src"]):
            USAGE.note_wait("upload" if is_ours(arguments["self"]) else "download")
        return
    if name in PRODUCTS and not (arguments["self"].is_floating_point() or arguments["self"].is_complex()):
        raise RuntimeError(f"{name} is not implemented for {arguments['self'].dtype} on CUDA")
    if name in WAITING:
        USAGE.note_wait(name.removeprefix("aten::"))

    written = {one.name for one in operation._schema.arguments if one.alias_info and one.alias_info.is_write}
    for key, value in arguments.items():
        for leaf in pytree.tree_leaves(value):
            if isinstance(leaf, torch.Generator):
                raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu' ({name})")
            if not isinstance(leaf, torch.Tensor):
                continue
            if name in INDEXING and key == "indices":
                check_index(leaf, arguments["self"])
            elif not is_ours(leaf) and (leaf.dim() > 0 or key in written):
                raise RuntimeError(f"Expected all tensors to be on the same device, but `{key}` of {name} is on cpu")


def check_index(index, indexed):
    if is_ours(index) and not is_ours(indexed):
        raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
    if not is_ours(index):
        USAGE.note_wait("upload")
    elif index.dtype == torch.bool:
        USAGE.note_wait("mask")


def run(operation, *args, **kwargs):
    """The CPU's kernel, on aliases of the arguments."""
    declared = operation._schema.arguments
    arguments = dict(zip((one.name for one in declared), args, strict=False)) | kwargs
    check(operation, arguments)
    aliases = []

    def lowered(value):
        if is_ours(value):
            aliases.append((value, on_host(value)))
            return aliases[-1][1]
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def lifted(value):
        if not isinstance(value, torch.Tensor):
            return value
        given = [tensor for tensor, host in aliases if host is value]
        given += [leaf for leaf in pytree.tree_leaves(arguments) if leaf is value]
        return given[0] if given else on_device(value)

    args, kwargs = pytree.tree_map(lowered, (args, kwargs))
    if any(one.name == "generator" and one.kwarg_only for one in declared):
        kwargs["generator"] = STREAM
    # In `t % 10` the number arrives as it is, and only the packet finds the overload that takes one.
    has_number = any(str(one.type) == "Tensor" and isinstance(arguments.get(one.name), int | float) for one in declared)
    if operation._schema.name in PRODUCTS and args[0].dtype == torch.bfloat16 and "out" not in kwargs:
        # A GPU adds up in float32 too, and many a CPU takes ten times as long in bfloat16.
        result = operation(*(factor.float() for factor in args), **kwargs).bfloat16()
    elif operation._schema.name == "aten::_linalg_solve_ex":
        result = on_one_thread(operation, *args, **kwargs)
    else:
        result = (operation.overloadpacket if has_number else operation)(*args, **kwargs)

    for tensor, host in aliases:
        was_resized = tensor.shape != host.shape or (tensor.numel() > 0 and tensor.data_ptr() != host.data_ptr())
        if was_resized:
            point(tensor, host)
    return pytree.tree_map(lifted, result)


def on_one_thread(operation, *args, **kwargs):
    """With more, MKL fails on a batch of large matrices, which CUDA solves."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return operation(*args, **kwargs)
    finally:
        torch.set_num_threads(threads)


def kernel_for(operation, is_view):
    is_launched = not is_view and not operation._schema.name.startswith("aten::empty")

    def kernel(*args, **kwargs):
        seconds_before = USAGE.seconds
        began = time.perf_counter()
        # A view touches no data, so the CPU's kernel serves as it is.
        result = operation.redispatch(CPU_KEYS, *args, **kwargs) if is_view else run(operation, *args, **kwargs)
        USAGE.seconds = seconds_before + time.perf_counter() - began
        USAGE.kernels += is_launched
        return result

    return kernel


def register_kernels():
    """Only for what this torch has a CUDA kernel. Anything else raises NotImplementedError."""
    library = torch.library.Library("aten", "IMPL")
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for full_name in torch._C._dispatch_get_all_op_names():
        if not full_name.startswith("aten::") or has_kernel(full_name, "CompositeImplicitAutograd"):
            continue
        name, _, overload = full_name.removeprefix("aten::").partition(".")
        if has_kernel(full_name, "CUDA") or (name in OVERRIDABLE and not overload):
            operation = getattr(getattr(aten, name), overload or "default")
            library.impl(operation, kernel_for(operation, is_view=name in VIEWS), "PrivateUse1")
    return library


def clone_storage(storage, clone=torch.UntypedStorage.clone):
    """The device has no allocator, so the clone that `deepcopy` makes would crash the process."""
    if storage.device.type != NAME:
        return clone(storage)
    return on_device(torch.empty(0, dtype=torch.uint8).set_(clone(storage.host[0]))).untyped_storage()


backend_registration._setup_privateuseone_for_python_backend(NAME, Module())
torch.autograd.set_multithreading_enabled(False)
torch.UntypedStorage.clone = clone_storage
LIBRARY = register_kernels()
"""The kernels last as long as this does."""
