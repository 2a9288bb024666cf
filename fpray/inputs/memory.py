"""Inputs that the caller already holds, as arrays, tensors or lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpray.core.errors import JobError
from fpray.core.work import InputRow
from fpray.inputs.numbering import class_number
from fpray.inputs.source import Source

FLOAT32_BYTES = 4


def as_array(values: Any) -> NDArray[Any]:
    """Makes a NumPy array of a list, an array, or a tensor on any device."""
    is_tensor = hasattr(values, "detach")
    if not is_tensor:
        return np.asarray(values)
    tensor = values.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < FLOAT32_BYTES:  # NumPy has no bfloat16.
        tensor = tensor.float()
    return np.asarray(tensor)


def as_images(values: Any) -> NDArray[Any]:
    """Makes an array of (N, channels, height, width), and refuses any other shape."""
    images = as_array(values)
    if images.ndim != 4:
        raise JobError(f"The images must be (N, channels, height, width), not {images.shape}.")
    return images


def as_labels(values: Any, n_inputs: int) -> list[Any]:
    """Makes a list with one label for each input. Without `values`, each of them is None."""
    labels = [None] * n_inputs if values is None else as_array(values).ravel().tolist()
    if n_inputs == 0 or len(labels) != n_inputs:
        raise JobError(f"There are {n_inputs} inputs and {len(labels)} labels.")
    return labels


class InMemory(Source):
    """Inputs that need no reading, with labels that are class numbers, or with none."""

    def __init__(self, inputs: Sequence[Any] | NDArray[Any], labels: Any) -> None:
        self.inputs = inputs
        self.labels = [class_number(label) for label in as_labels(labels, len(inputs))]
        self.columns = {"label": int}

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        return [InputRow(position, self.inputs[position], {"label": self.labels[position]}) for position in ids]
