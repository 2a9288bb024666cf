"""Values in Ray's object store that are unpickled only by a process that has use for them."""

import pickle
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

from fpray.core.errors import JobError

Pickled = NDArray[np.uint8]
"""A pickle's bytes. Ray hands an array over without a copy, so a worker that has the value already pays nothing."""


def put_pickled(value: object) -> "ray.ObjectRef[Pickled]":
    """Put a value into the object store. A task that is given the object ref receives the bytes."""
    try:
        return ray.put(np.frombuffer(ray.cloudpickle.dumps(value), np.uint8))
    except (TypeError, pickle.PicklingError, RuntimeError) as error:
        raise JobError(f"model.source: the model can't be sent to the workers: {error}") from error


def unpickle(pickled: Pickled) -> Any:
    """The value that `put_pickled` was given."""
    return pickle.loads(pickled.data)
