"""Inputs that the caller already holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fpray.core.errors import JobError
from fpray.core.work import InputRow
from fpray.inputs.source import Source, class_number


def as_array(values: Any) -> np.ndarray[Any, Any]:
    if hasattr(values, "detach"):  # NumPy has no bfloat16.
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    return np.asarray(values)


def as_images(values: Any) -> np.ndarray[Any, Any]:
    if (images := as_array(values)).ndim != 4:
        raise JobError(f"The images must be (N, channels, height, width), not {images.shape}.")
    return images


def each_label(labels: Any, count: int) -> list[Any]:
    labels = [None] * count if labels is None else as_array(labels).ravel().tolist()
    if not count or len(labels) != count:
        raise JobError(f"There are {count} inputs and {len(labels)} labels.")
    return labels


class InMemory(Source):
    def __init__(self, inputs: Any, labels: Any) -> None:
        self.inputs, self.labels = inputs, [class_number(label) for label in each_label(labels, len(inputs))]
        self.columns = {"label": int}

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        return [InputRow(i, self.inputs[i], {"label": self.labels[i]}) for i in ids]
