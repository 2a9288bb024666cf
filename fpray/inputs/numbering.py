"""From labels as the data has them, which may be text, to the numbers of its classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Self

from fpray.core.errors import JobError

NO_LABEL = -1
"""Hugging Face's mark for a row without a label."""


@dataclass(frozen=True)
class Numbering:
    """How one source numbers its labels. By default they are numbers already, and have no names."""

    classes: Sequence[str] | None = None
    """The name of each number."""
    numbers: Mapping[str, int] = field(default_factory=dict)
    """The number of each label that is text."""
    is_alphabetical: bool = False
    """The numbers are just the alphabetical order of `classes`. The data has none of its own."""

    @classmethod
    def of_text(cls, labels: Iterable[str]) -> Self:
        """Numbers labels that are text. If all are digits, they are no names: "10" is class 10."""
        names = set(labels) - {"", str(NO_LABEL)}
        if all(name.strip().isdecimal() for name in names):
            return cls(numbers={name: int(name) for name in names})
        return cls.alphabetical(names)

    @classmethod
    def alphabetical(cls, names: set[str]) -> Self:
        """Numbers these names in their alphabetical order."""
        classes = sorted(names)
        numbers = {name: number for number, name in enumerate(classes)}
        return cls(classes or None, numbers, is_alphabetical=True)

    def number(self, label: object) -> int | None:
        """Gives a label's class, or None if it stands for no label."""
        if isinstance(label, str):
            return self.numbers.get(label)
        return class_number(label)


def class_number(label: object) -> int | None:
    """Gives a numeric label as a class. NaN and -1 mean that there is none."""
    is_nan = label != label
    if label is None or is_nan or label == NO_LABEL:
        return None
    if not isinstance(label, int | float | Decimal) or label % 1 != 0:
        raise JobError(f"data.source: the label {label!r} is not a whole number. Labels must be classes.")
    return int(label)


def are_numbers(classes: Sequence[str]) -> bool:
    """Are there classes, and are all of them named by whole numbers, such as "10" or "-1"?"""
    return len(classes) > 0 and all(name.removeprefix("-").isdecimal() for name in classes)
