"""What a model of tables expects of its data. One that scikit-learn fitted knows its columns and their categories."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch import nn

from fpray.core.errors import JobError
from fpray.inputs.table.source import Expected
from fpray.models.classifiers.settings import TableModel

MAX_DEPTH = 8
"""How deep within a model its encoders are looked for."""
MAX_ITEMS = 50
"""How many items of a list are looked at. A forest's has thousands."""
WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d*")


def expectations(user_model: Any, settings: TableModel) -> Expected:
    """What the model and its settings say of the table. Settings that contradict the model are refused."""
    columns = _columns(user_model, settings)
    classes = _classes(user_model, settings)
    return Expected(columns, settings.categorical or (), dict(_categories(user_model)), classes or None)


def _columns(user_model: Any, settings: TableModel) -> tuple[str, ...] | None:
    fitted_on = getattr(user_model, "feature_names_in_", None)
    if fitted_on is None:
        return settings.columns or None
    if settings.columns not in (None, tuple(fitted_on)):
        raise JobError(f"model.columns: the model was fitted on {', '.join(fitted_on)}. Leave this key out.")
    return settings.columns or tuple(fitted_on)


def _classes(user_model: Any, settings: TableModel) -> list[str]:
    """The model's own names for its outputs. The settings may rename them, but not reorder them."""
    labels = getattr(user_model, "classes_", None)
    if labels is None:
        return []
    names = [f"{label:g}" if isinstance(label, float) else str(label) for label in np.ravel(labels).tolist()]
    for number, name in enumerate(settings.classes or ()):
        if name in names and names.index(name) != number:
            raise JobError(
                f"model.classes: the model's outputs are {', '.join(names)}, in that order. Leave this key out."
            )
    return names


def _categories(part: Any, depth: int = MAX_DEPTH) -> Iterator[tuple[str, list[str]]]:
    """Each column, with its categories, of the text that encoders anywhere within a model were fitted on."""
    is_encoder = hasattr(part, "categories_") and hasattr(part, "feature_names_in_")
    if is_encoder:
        for column, values in zip(part.feature_names_in_, part.categories_, strict=True):
            texts = [value for value in values if isinstance(value, str)]
            # Digits may be a step's work, as with `astype(str)`, and so say nothing of the data. "01" can't be.
            if not all(WHOLE_NUMBER.fullmatch(text) for text in texts):
                yield column, texts
    elif depth > 0:
        for inner in _parts_of(part):
            yield from _categories(inner, depth - 1)


def _parts_of(part: Any) -> Iterable[Any]:
    if isinstance(part, list | tuple):
        return part[:MAX_ITEMS]
    is_estimator = hasattr(part, "get_params") and not isinstance(part, nn.Module)
    return vars(part).values() if is_estimator else ()
