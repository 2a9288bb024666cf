"""Values in Ray's object store that are unpickled only by a process that has use for them."""

import io
import pickle
import sys
from typing import Any, NamedTuple

import numpy as np
import ray
from numpy.typing import NDArray

from fpray.core.errors import JobError

LARGE_TENSOR_BYTES = 16 << 20


class Pickled(NamedTuple):
    """Ray hands arrays over without a copy, so a worker that has the value already pays nothing."""

    stream: NDArray[np.uint8]
    buffers: list[NDArray[np.uint8]]
    """The contents of its arrays and large tensors."""


class _Pickler(ray.cloudpickle.CloudPickler):
    """Lets a large tensor go from where it lies straight into the store. Torch's own way copies it twice first."""

    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is None or type(value) is not torch.Tensor or value.layout != torch.strided:
            return super().reducer_override(value)
        is_plain = value.is_cpu and value.is_contiguous() and not value.requires_grad and not value.is_quantized
        if not is_plain or value.nbytes < LARGE_TENSOR_BYTES or vars(value):
            return NotImplemented
        return _tensor, (value.view(-1).view(torch.uint8).numpy(), value.dtype, value.shape)


def put_pickled(value: object) -> "ray.ObjectRef[Pickled]":
    """Put a value into the object store. A task that is given the object ref receives it `Pickled`."""
    stream = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    try:
        _Pickler(stream, buffer_callback=buffers.append).dump(value)
    except (TypeError, pickle.PicklingError, RuntimeError) as error:
        raise JobError(f"model.source: the model can't be sent to the workers: {error}") from error
    contents = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
    return ray.put(Pickled(np.frombuffer(stream.getbuffer(), np.uint8), contents))


def unpickle(pickled: Pickled) -> Any:
    """The value that `put_pickled` was given. Its arrays are copies, as those in the store can't be written to."""
    return pickle.loads(pickled.stream.data, buffers=(buffer.copy() for buffer in pickled.buffers))


def _tensor(content: NDArray[np.uint8], dtype: Any, shape: Any) -> Any:
    import torch

    # The clone is aligned as torch's tensors are, which can decide how a product rounds.
    return torch.from_numpy(content).view(dtype).view(shape).clone()
