"""A model's classes, and which of them a name means."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property

from fpray.core.errors import JobError, nearest
from fpray.inputs.numbering import are_numbers

MOST_CLASSES_IN_MESSAGE = 30
BETWEEN_WORDS = re.compile(r"(?<=\w)[\s_/,-]+(?=\w)")
BETWEEN_SYNONYMS = ", "
"""ImageNet's classes have names such as "tabby, tabby cat"."""

Index = dict[str, set[int]]
"""The classes that each spelling could mean."""


@dataclass(frozen=True)
class ModelClasses:
    """How many outputs a model has, and what they are called."""

    count: int
    names: Sequence[str] | None = None
    aliases: Mapping[str, int] = field(default_factory=dict)
    """Other names for them, which the model itself knows."""

    @cached_property
    def are_named_by_numbers(self) -> bool:
        return are_numbers(self.names or ()) or are_numbers(list(self.aliases))

    def knows(self, name: str) -> bool:
        """Could this name mean one of the classes?"""
        return len(self._meanings(name, is_distinct=True)) > 0

    def named(self, names: Sequence[str]) -> list[int]:
        """Gives each name's class: the one spelt the same or, where no two could be confused, nearly the same."""
        if list(names) == list(self.names or ()):
            return list(range(len(names)))
        names_per_spelling = Counter(_plain(name) for name in names)
        numbers: list[int] = []
        for name in names:
            meanings = self._meanings(name, is_distinct=names_per_spelling[_plain(name)] == 1)
            if len(meanings) != 1:
                how_many = "several classes" if meanings else "no class"
                raise JobError(f"data.source: the model has {how_many} named `{name}`. {self._suggestion(name)}")
            numbers.extend(meanings)
        return numbers

    def _meanings(self, name: str, is_distinct: bool) -> set[int]:
        """A name is not distinct where the data has another that differs from it only in its spelling."""
        meanings = self._by_name.get(name)
        if not meanings and is_distinct:
            meanings = self._by_plain_name.get(_plain(name))
        return meanings or self._by_other_name.get(_plain(name), set())

    def _suggestion(self, name: str) -> str:
        names = self.names or ()
        if len(names) <= MOST_CLASSES_IN_MESSAGE or get_close_matches(name, names, n=1):
            return nearest(name, names)
        return f"Its {len(names):,} classes begin with `{names[0]}`."

    @cached_property
    def _by_name(self) -> Index:
        return _index((name, number) for number, name in enumerate(self.names or ()))

    @cached_property
    def _by_plain_name(self) -> Index:
        return _index((_plain(name), number) for number, name in enumerate(self.names or ()))

    @cached_property
    def _by_other_name(self) -> Index:
        others = list(self.aliases.items())
        for number, name in enumerate(self.names or ()):
            if BETWEEN_SYNONYMS in name:
                others += [(synonym, number) for synonym in name.split(BETWEEN_SYNONYMS)]
            if name.isdecimal():  # The class "007" has the label 7.
                others.append((str(int(name)), number))
        return _index((_plain(name), number) for name, number in others)


def _index(spellings: Iterable[tuple[str, int]]) -> Index:
    index = defaultdict(set)
    for spelling, number in spellings:
        index[spelling].add(number)
    return dict(index)


def _plain(name: str) -> str:
    """A folder can't be called "T-shirt/top", so case, and what stands between words, don't count."""
    folded = unicodedata.normalize("NFC", name).casefold().strip()
    return BETWEEN_WORDS.sub("", folded)
