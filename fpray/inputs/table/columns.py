"""One column of a table as floats, in which a category is its number and a missing value is NaN.

`fitted_categories` are the texts that the model saw in the column when it was fitted, where it tells.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fpray.core.errors import JobError

Values = NDArray[np.float64]
Kind = Literal["float", "int", "bool", "text"]

KINDS_OF_NUMBER: dict[str, Kind] = {
    "integer": "int",
    "boolean": "bool",
    "floating": "float",
    "mixed-integer-float": "float",
    "decimal": "float",
}
"""By what pandas' `infer_dtype` calls them."""
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"}
"""What pandas, which the model was most likely trained through, reads as missing."""
NUMBER = r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"
WHOLE_NUMBER = r"[+-]?\d+"
WITH_DECIMAL_COMMA = r"[+-]?\d*,\d+([eE][+-]?\d+)?"
WITH_DECIMAL_POINT = r"[+-]?\d*\.\d+([eE][+-]?\d+)?"
PERHAPS_THOUSANDS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
DECORATED_NUMBER = r"[$€£]? ?-?\d[\d.,' \xa0]*([%$€£]| [^\W\d]{1,3})?"
"""A number with a currency, a unit or separators."""
MOSTLY = 0.5
CELLS_AT_A_TIME = 2**16
MOST_CATEGORIES_IN_MESSAGE = 10


class Column(NamedTuple):
    """A column's values, and what they stand for."""

    values: NDArray[np.floating]
    kind: Kind
    texts: tuple[str, ...] | None = None
    """The categories of a column of text, in the order of their numbers."""

    def narrowed(self) -> "Column":
        """The same in half the memory, where that changes no value."""
        with np.errstate(over="ignore"):
            narrow = self.values.astype(np.float32)
        is_same = (narrow == self.values) | np.isnan(self.values)
        return self._replace(values=narrow) if is_same.all() else self


def typed_column(cells: pd.Series, fitted_categories: Sequence[str]) -> Column:
    """Reads cells that have their types already, as those of Parquet or a data frame do."""
    present = cells.dropna()
    if present.empty:
        raise JobError(f"data.source: the column `{cells.name}` is empty.")
    if isinstance(present.dtype, pd.CategoricalDtype):
        present = present.astype(present.dtype.categories.dtype)
    cell_type = pd.api.types.infer_dtype(present)
    if cell_type == "string":
        return _categories(present, cells.index, fitted_categories)
    if cell_type not in KINDS_OF_NUMBER:
        raise JobError(
            f"data.source: the column `{cells.name}` holds {cell_type} values. A model's are numbers or text."
        )
    return _numbers(present, cells.index, KINDS_OF_NUMBER[cell_type])


def _numbers(present: pd.Series, all_rows: pd.Index, kind: Kind) -> Column:
    values = present.astype(float).reindex(all_rows).to_numpy()
    if not np.isfinite(values).any():
        raise JobError(f"data.source: the column `{present.name}` has no finite number.")
    has_gaps = len(present) < len(all_rows)
    return Column(values, "float" if kind == "int" and has_gaps else kind)


def written_column(cells: pd.Series, fitted_categories: Sequence[str], semicolons: bool, is_listed: bool) -> Column:
    """Reads cells of text as pandas would, unless the model shows that it knew them otherwise.

    `semicolons` says that those separated the file's cells, and `is_listed` that `model.categorical` has the column.
    """
    if not fitted_categories and (plain := _plain_numbers(cells, semicolons)):
        return plain

    marks_of_gaps = MISSING - {category.strip() for category in fitted_categories}
    # Each different cell is read once, under the position of its first row.
    codes, _ = pd.factorize(cells, use_na_sentinel=False)
    distinct = cells.drop_duplicates()
    present = distinct[distinct.notna() & ~distinct.str.strip().isin(marks_of_gaps)]
    column = None
    if not fitted_categories and not present.empty:
        counts = pd.Series(np.bincount(codes), distinct.index)
        column = _parsed(present.str.strip(), counts, semicolons, is_listed)
    column = column or typed_column(present.reindex(distinct.index), fitted_categories)
    return column._replace(values=column.values[codes])


def _plain_numbers(cells: pd.Series, semicolons: bool) -> Column | None:
    """A column of nothing but plain numbers, read without any copy of its text. None if it needs a closer look."""
    values = np.empty(len(cells))
    are_whole = True
    for start in range(0, len(cells), CELLS_AT_A_TIME):
        some = cells.iloc[start : start + CELLS_AT_A_TIME]
        try:
            values[start : start + len(some)] = pa.array(some).cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        are_whole = are_whole and some.str.fullmatch(WHOLE_NUMBER).all()
    if not np.isfinite(values).all():
        return None
    if are_whole:
        values += 0  # Whole numbers have no minus zero.
        return Column(values, "int")
    return None if semicolons else Column(values, "float")


def coded_alike(column: Column, background: Column, name: str) -> tuple[Column, Column]:
    """A column of the data and the same of the background, with one kind, and one number for each category."""
    if column.kind == background.kind == "text":
        texts = tuple(sorted({*(column.texts or ()), *(background.texts or ())}))
        return _recoded(column, texts), _recoded(background, texts)
    if column.kind == background.kind:
        return column, background
    if {column.kind, background.kind} == {"int", "float"}:
        return column._replace(kind="float"), background._replace(kind="float")
    raise JobError(
        f"data.background: the column `{name}` holds {background.kind} values, and in the data {column.kind} values."
    )


def _recoded(column: Column, texts: tuple[str, ...]) -> Column:
    code_of_text = {text: code for code, text in enumerate(texts)}
    new_codes = {float(code): code_of_text[text] for code, text in enumerate(column.texts or ())}
    return Column(pd.Series(column.values).map(new_codes).to_numpy(float), "text", texts)


def _parsed(texts: pd.Series, counts: pd.Series, semicolons: bool, is_listed: bool) -> Column | None:
    """The booleans or the numbers that the texts spell, or None if they are categories. `counts` has the gaps too."""
    if texts.str.fullmatch("true|false", case=False).all():
        return _numbers(texts.str.lower() == "true", counts.index, "bool")

    numerals = texts if is_listed else _with_decimal_points(texts, semicolons)
    is_number = numerals.str.fullmatch(NUMBER, case=False)
    if is_number.all():
        # Arrow's parser, since that of pandas can be off in the last digit.
        numbers = pd.Series(pa.array(numerals).cast(pa.float64()).to_numpy(), texts.index, name=texts.name)
        if numerals.str.fullmatch(WHOLE_NUMBER).all():
            return _numbers(numbers + 0, counts.index, "int")  # Whole numbers have no minus zero.
        return _numbers(numbers, counts.index, "float")

    if not is_listed and (
        np.average(is_number, weights=counts[texts.index]) > MOSTLY or texts.str.fullmatch(DECORATED_NUMBER).all()
    ):
        first_other = is_number.idxmin()
        raise JobError(
            f"data.source: the column `{texts.name}` holds numbers, but input {first_other} has "
            f"`{texts[first_other]}`. Write plain numbers, or list the column in `model.categorical`."
        )
    return None


def _with_decimal_points(texts: pd.Series, semicolons: bool) -> pd.Series:
    """Turns decimal commas into points. 1,234 and 1.234 are read only where the file leaves no doubt."""
    has_comma = texts.str.fullmatch(WITH_DECIMAL_COMMA)
    has_point = texts.str.fullmatch(WITH_DECIMAL_POINT)
    has_usual_sign = has_comma if semicolons else has_point
    has_other_sign = has_point if semicolons else has_comma

    doubtful = texts[has_other_sign]
    if not doubtful.empty and (has_usual_sign.any() or doubtful.str.fullmatch(PERHAPS_THOUSANDS).all()):
        raise JobError(
            f"data.source: `{doubtful.iloc[0]}`, in the column `{texts.name}` of input {doubtful.index[0]}, may have "
            "decimals or thousands. Save the table with decimal points, commas between cells, and plain thousands."
        )
    return texts.mask(has_comma, texts.str.replace(",", "."))


def _categories(present: pd.Series, all_rows: pd.Index, fitted_categories: Sequence[str]) -> Column:
    present = _spelt_as_fitted(present, fitted_categories)
    if fitted_categories and not present.isin(fitted_categories).any():
        raise JobError(
            f"data.source: the model knows no value of the column `{present.name}`, such as `{present.iloc[0]}`. "
            f"It was fitted on: {', '.join(fitted_categories[:MOST_CATEGORIES_IN_MESSAGE])}."
        )
    texts = tuple(sorted(set(present)))
    codes = present.map({text: code for code, text in enumerate(texts)})
    return Column(codes.reindex(all_rows).to_numpy(float), "text", texts)


def _spelt_as_fitted(texts: pd.Series, fitted_categories: Sequence[str]) -> pd.Series:
    """An encoder takes " Private" for a category that it has never seen, and may not say so."""
    spellings = {category.strip(): category for category in fitted_categories}
    spellings |= {category: category for category in fitted_categories}

    def respelt(text: str) -> str:
        if text in spellings:
            return spellings[text]
        return spellings.get(text.strip(), text)

    return texts.map(respelt)
