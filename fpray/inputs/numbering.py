"""The labels that a whole source has, each with a number. `readings.py` says which class each one stands for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from fpray.core.errors import JobError
from fpray.inputs.cells import as_plain_text

NO_LABEL = -1
"""Hugging Face's mark for a row without a label. In other data it is a class."""
WHOLE_NUMBER_AS_FLOAT = re.compile(r"^(-?\d+)[.,]0+$")
BOOLEANS = {"false": 0, "true": 1}


@dataclass(frozen=True)
class Numbering:
    """How one source numbers its labels, whatever the model.

    These numbers and `classes` are hashed into experiments' ids, so the way in which they are given may never change.
    """

    numbers: Mapping[str, int] = field(default_factory=dict)
    """The number of every label that occurs, by its text."""
    classes: Sequence[str] | None = None
    """The name of each number."""
    is_alphabetical: bool = False
    """The numbers are just the alphabetical order of `classes`. The data has none of its own."""
    recorded_names: Sequence[str] | None = None
    """Names for the numbers that count only if the model has them all. `neg` is not the `NEGATIVE` of a model."""

    @classmethod
    def of(cls, cells: Iterable[object], classes: Sequence[str] | None = None) -> Self:
        """Numbers labels of any type. `classes` are the data's own names for labels that are numbers."""
        cells = list(cells)
        labels = {label_text(cell) for cell in cells} - {""}
        if any(isinstance(cell, str | bytes) for cell in cells):
            return cls.of_text(labels)

        numbers = {}
        for label in sorted(labels):
            number = whole_number(label)
            if number is None:
                raise JobError(f"data.source: the label {label} is not a whole number. Labels must be classes.")
            numbers[label] = number
        return cls(numbers, classes)

    @classmethod
    def of_text(cls, labels: Iterable[str], fitted_classes: Sequence[str] = ()) -> Self:
        """Numbers labels that are text. If all are digits, they are no names: "10" has the number 10.

        They are names all the same for an estimator whose `fitted_classes` are numbers.
        """
        labels = set(labels) - {""}
        are_names = are_numbers(fitted_classes)
        minus_one_is_name = are_names and str(NO_LABEL) in fitted_classes
        names = labels if minus_one_is_name else labels - {str(NO_LABEL)}
        if not are_names and all(name.strip().isdecimal() for name in names):
            return cls({label: int(label) for label in labels})

        classes = sorted(names)
        numbers = dict.fromkeys(labels, NO_LABEL) | {name: number for number, name in enumerate(classes)}
        return cls(numbers, classes or None, is_alphabetical=True)

    @property
    def own_names(self) -> Sequence[str] | None:
        """The names that the data gives to labels that are numbers."""
        return None if self.is_alphabetical else self.classes

    def number(self, cell: object) -> int | None:
        """Gives a label's number, or None for a blank."""
        return self.numbers.get(label_text(cell))


def label_text(cell: object) -> str:
    """Writes a label as text, which is empty for a blank. A list or a mapping is refused."""
    if isinstance(cell, list | tuple | dict):
        raise JobError(f"data.source: each input's label must be one class, not a {type(cell).__name__}.")
    text = as_plain_text(cell, "label") or ""
    return text if isinstance(cell, str) else without_decimals(text)


def without_decimals(label: str) -> str:
    """A column with a gap in it is often saved as floats, and 1.0 is the label 1."""
    return WHOLE_NUMBER_AS_FLOAT.sub(r"\1", label.strip())


def whole_number(label: str) -> int | None:
    """Gives the number that a label spells, if it spells one. False is 0, and True is 1."""
    digits = without_decimals(label)
    if digits.removeprefix("-").isdecimal() or digits.removeprefix("+").isdecimal():
        return int(digits)
    return BOOLEANS.get(digits.lower())


def are_numbers(classes: Sequence[str]) -> bool:
    """Are there classes, and are all of them named by whole numbers, such as "10" or "-1"?"""
    return len(classes) > 0 and all(name.removeprefix("-").isdecimal() for name in classes)
