"""A baseline that the user gives as a row, by column name."""

import json
import math
from collections.abc import Callable, Mapping, Set

import numpy as np

from fpray.core.errors import JobError, nearest
from fpray.inputs.table.columns import Values
from fpray.inputs.table.layout import Layout

NumberedCategories = Mapping[int, Set[float]]
"""For each column whose categories are numbers, those that occur."""
UNKNOWN_CATEGORY = "is no category that the data or `data.background` has"


def numbered_categories(layout: Layout, values_of: Callable[[int], Values]) -> NumberedCategories:
    """`values_of` gives a column's values. A column of true and false always has both."""
    categories = {}
    for column, kind in enumerate(layout.kinds):
        if kind == "bool":
            categories[column] = {0.0, 1.0}
        elif layout.categorical[column] and kind != "text":
            values = values_of(column)
            categories[column] = set(values[~np.isnan(values)].tolist())
    return categories


def baseline_row(given: Mapping[str, object], layout: Layout, numbered: NumberedCategories) -> Values:
    """The row as the table's own are coded. It must have a value for each of the model's columns, and no other."""
    for name in given:
        if name not in layout.names:
            raise JobError(f"explainer.baseline: the model has no column `{name}`. {nearest(name, layout.names)}")
    if missing := [name for name in layout.names if name not in given]:
        raise JobError(f"explainer.baseline: a row needs a value for every column, and lacks: {', '.join(missing)}.")

    row = []
    for column, name in enumerate(layout.names):
        key = f"explainer.baseline.{name}"
        if texts := layout.texts[column]:
            row.append(_code(given[name], texts, key))
        else:
            row.append(_number(given[name], numbered.get(column), key))
    return np.array(row, np.float64)


def _code(value: object, texts: tuple[str, ...], key: str) -> float:
    if not isinstance(value, str):
        raise JobError(f"{key}: {json.dumps(value)} should be text, such as {json.dumps(texts[0])}.")
    if value not in texts:
        raise JobError(f"{key}: `{value}` {UNKNOWN_CATEGORY}. {nearest(value, texts)}")
    return texts.index(value)


def _number(value: object, categories: Set[float] | None, key: str) -> float:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise JobError(f"{key}: {json.dumps(value)} should be a finite number.")
    if categories is not None and value not in categories:
        raise JobError(f"{key}: {value} {UNKNOWN_CATEGORY}.")
    return float(value)
