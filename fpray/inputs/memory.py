"""Inputs that the caller already holds, as arrays, tensors or lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpray.core.errors import JobError
from fpray.core.work import InputRow
from fpray.inputs.numbering import Numbering
from fpray.inputs.source import Source

FLOAT32_BYTES = 4
PANDAS_BLANKS = ("NAType", "NaTType")
"""The types of pandas' own missing values, which can't even be compared."""


def as_array(values: Any) -> NDArray[Any]:
    """Makes a NumPy array of a list, an array, or a tensor on any device."""
    is_tensor = hasattr(values, "detach")
    if isinstance(values, list | tuple):
        return _stacked([as_array(item) if hasattr(item, "detach") else item for item in values])
    if not is_tensor:
        return _stacked(values)
    tensor = values.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < FLOAT32_BYTES:  # NumPy has no bfloat16.
        tensor = tensor.float()
    return np.asarray(tensor)


def _stacked(values: Any) -> NDArray[Any]:
    try:
        return np.asarray(values)
    except ValueError:
        shapes = [np.shape(item) for item in values]
        for position, shape in enumerate(shapes):
            if shape != shapes[0]:
                raise JobError(
                    f"The items of a list must have one shape, but item 0 has {shapes[0]} and item {position} has "
                    f"{shape}. Resize images to one size, or save them as files, which `fpray.run` fits to the model."
                ) from None
        raise


def as_images(values: Any) -> NDArray[Any]:
    """Makes an array of (N, channels, height, width), and refuses any other shape."""
    images = as_array(values)
    if images.ndim != 4:
        raise JobError(f"The images must be (N, channels, height, width), not {images.shape}.")
    return images


def as_labels(values: Any, n_inputs: int) -> list[Any]:
    """Makes a list with one label for each input. Without `values`, each of them is None."""
    labels = [None] * n_inputs if values is None else _one_each(values)
    if n_inputs == 0 or len(labels) != n_inputs:
        raise JobError(f"There are {n_inputs} inputs and {len(labels)} labels.")
    return labels


def _one_each(values: Any) -> list[Any]:
    advice = "labels: give one class for each input, as a number or a name"
    try:
        array = as_array(values)
    except ValueError:
        raise JobError(f"{advice}, and not a list.") from None
    if array.ndim > 1 and array.size not in (len(array), array.shape[-1]):
        raise JobError(f"{advice}, and not an array of {array.shape}. Of one-hot labels, give `labels.argmax(1)`.")
    return [None if type(label).__name__ in PANDAS_BLANKS else label for label in array.ravel().tolist()]


class InMemory(Source):
    """Inputs that need no reading, with labels or without."""

    def __init__(self, inputs: Sequence[Any] | NDArray[Any], labels: Any) -> None:
        self.inputs = inputs
        cells = as_labels(labels, len(inputs))
        self.numbering = Numbering.of(cells)
        self.labels = [self.numbering.number(cell) for cell in cells]
        self.columns = {"label": int}

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        return [InputRow(position, self.inputs[position], {"label": self.labels[position]}) for position in ids]
