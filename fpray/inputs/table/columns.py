"""One column of a table as floats, in which a category is its number and a missing value is NaN."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fpray.core.errors import JobError

MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"}
"""What pandas, which the model was most likely trained through, reads as missing."""
DECORATED = r"[$€£]? ?-?\d[\d.,' \xa0]*([%$€£]| [^\W\d]{1,3})?"
"""A number with a currency, a unit or separators."""
Values = NDArray[np.float64]
Kind = Literal["float", "int", "bool", "text"]


class Column(NamedTuple):
    values: Values
    kind: Kind
    texts: tuple[str, ...] | None = None


def typed(cells: Any, known: Sequence[str]) -> Column:
    """From cells that have their types already. `known` are the categories that the model was fitted on."""
    given = cells.dropna()
    if given.empty:
        raise JobError(f"data.source: the column `{cells.name}` is empty.")
    found = pd.api.types.infer_dtype(given)
    if found == "string":
        return _categories(given, cells.index, known)
    kinds: dict[str, Kind] = {
        "integer": "int",
        "boolean": "bool",
        "floating": "float",
        "mixed-integer-float": "float",
        "decimal": "float",
    }
    if found not in kinds:
        raise JobError(f"data.source: the column `{cells.name}` holds {found} values. A model's are numbers or text.")
    kind = "float" if found == "integer" and len(given) < len(cells) else kinds[found]
    return Column(given.map(float).reindex(cells.index).to_numpy(float), kind)


def written(cells: Any, known: Sequence[str], semicolons: bool, listed: bool) -> Column:
    """From cells of text, as pandas would read them, unless the model shows that it knew them otherwise."""
    given = cells.dropna()
    given = given[~given.str.strip().isin(MISSING - {name.strip() for name in known})]
    bare = given.str.strip()
    if known or given.empty:
        return typed(given.reindex(cells.index), known)
    if bare.str.lower().isin(["true", "false"]).all():
        return typed((bare.str.lower() == "true").astype(object).reindex(cells.index), known)
    numbers = bare if listed else _with_points(bare, semicolons)
    numeric = pd.to_numeric(numbers, errors="coerce").notna()
    if numeric.all():
        # Python's own parser, since that of pandas can be off in the last digit.
        parse = int if numbers.str.fullmatch(r"[+-]?\d+").all() else float
        return typed(numbers.map(parse).astype(object).reindex(cells.index), known)
    if not listed and (numeric.mean() > 0.5 or bare.str.fullmatch(DECORATED).all()):
        raise JobError(
            f"data.source: the column `{cells.name}` holds numbers, but input {numeric.idxmin()} has "
            f"`{bare[numeric.idxmin()]}`. Write plain numbers, or list the column in `model.categorical`."
        )
    return _categories(given, cells.index, known)


def _categories(given: Any, index: Any, known: Sequence[str]) -> Column:
    # An encoder takes " Private" for a category that it has never seen, and may not say so.
    spellings = {name.strip(): name for name in known} | {name: name for name in known}
    given = given.map(lambda text: spellings.get(text, spellings.get(text.strip(), text)))
    if known and not given.isin(known).any():
        raise JobError(
            f"data.source: the model knows no value of the column `{given.name}`, such as `{given.iloc[0]}`. "
            f"It was fitted on: {', '.join(known[:10])}."
        )
    texts = tuple(sorted(set(given)))
    codes = given.map({text: code for code, text in enumerate(texts)})
    return Column(codes.reindex(index).to_numpy(float), "text", texts)


def _with_points(given: Any, semicolons: bool) -> Any:
    """Decimal commas as points. 1,234 and 1.234 are read only where the file leaves no doubt."""
    commas, points = (given[given.str.fullmatch(rf"[+-]?\d*{sign}\d+([eE][+-]?\d+)?")] for sign in (",", r"\."))
    doubtful, usual = (points, commas) if semicolons else (commas, points)
    if len(doubtful) and (len(usual) or doubtful.str.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}").all()):
        raise JobError(
            f"data.source: `{doubtful.iloc[0]}`, in the column `{given.name}` of input {doubtful.index[0]}, may have "
            "decimals or thousands. Save the table with decimal points, commas between cells, and plain thousands."
        )
    return given.mask(given.index.isin(commas.index), given.str.replace(",", "."))
