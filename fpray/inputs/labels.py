"""From the data's labels to the model's classes. Labels that can't be matched are refused."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from fpray.core.errors import JobError, nearest
from fpray.core.work import InputRow
from fpray.inputs.source import Source


def number_names(names: Iterable[str]) -> tuple[dict[str, int], list[str] | None]:
    """A number for each label that is text, and the names in order. "10" is class 10, not a name."""
    ordered = sorted(set(names) - {"", "-1"})
    if all(name.strip().isdecimal() for name in ordered):
        return {name: int(name) for name in ordered}, None
    return {name: number for number, name in enumerate(ordered)}, ordered


def are_numbers(classes: Sequence[str] | None) -> bool:
    return bool(classes) and all(name.removeprefix("-").isdecimal() for name in classes or ())


class Relabelled(Source):
    """A source whose labels are the model's class numbers."""

    def __init__(self, source: Source, numbers: Mapping[int, int]) -> None:
        self.source, self.numbers, self.columns = source, numbers, source.columns

    def __len__(self) -> int:
        return len(self.source)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        return [
            row._replace(columns=row.columns | {"label": self.numbers.get(row.columns["label"])})
            for row in self.source.read(ids)
        ]


def match_labels(
    source: Source,
    labels: set[int],
    n_classes: int,
    classes: Sequence[str] | None,
    aliases: Mapping[str, int] | None = None,
) -> Source:
    """The source with the model's numbering, given the labels that occur and the names of the model's classes."""
    if source.classes and classes:
        _check_range(labels, len(source.classes), "the data's named classes")
        return Relabelled(source, dict(enumerate(_numbers(source.classes, classes, aliases or {}))))
    if classes and are_numbers(classes) and list(map(int, classes)) != list(range(n_classes)):
        # As when torchvision has sorted the folders as text: 0, 1, 10, 2.
        found = _numbers([str(label) for label in sorted(labels)], [str(int(name)) for name in classes], {})
        return Relabelled(source, dict(zip(sorted(labels), found, strict=True)))
    if source.classes and not source.numbered:
        raise JobError(
            f"model.classes: the labels are names, and the model's {n_classes} outputs have none. List them "
            f"in the order of the outputs, as in `model.classes: [{', '.join(source.classes[:20])}]`."
        )
    _check_range(labels, n_classes, "the model's classes")
    return source


def _numbers(names: Sequence[str], classes: Sequence[str], aliases: Mapping[str, int]) -> Iterable[int]:
    """Each name's class: the one spelt the same or, where no two could be confused, nearly the same."""
    if list(names) == list(classes):
        return range(len(names))
    spellings = Counter(map(_plain, names))
    # ImageNet's classes have names such as "tabby, tabby cat".
    synonyms, numbers = defaultdict(set), []
    for number, known in enumerate(classes):
        for word in known.split(", ") if ", " in known else ():
            synonyms[_plain(word)].add(number)
    for name in names:
        found = [number for number, known in enumerate(classes) if known == name]
        if not found and spellings[_plain(name)] == 1:
            found = [number for number, known in enumerate(classes) if _plain(known) == _plain(name)]
        if not found:
            found = sorted(
                {number for alias, number in aliases.items() if _plain(alias) == _plain(name)} | synonyms[_plain(name)]
            )
        if len(found) != 1:
            raise JobError(
                f"data.source: the model has {'several classes' if found else 'no class'} named `{name}`. "
                f"{nearest(name, classes)} Rename the label, or give the classes the data's names in `model.classes`."
            )
        numbers += found
    return numbers


def _check_range(labels: set[int], n_classes: int, whose: str) -> None:
    if strays := sorted(label for label in labels if not 0 <= label < n_classes):
        raise JobError(
            f"data.source: the label {strays[-1]} is not one of {whose}, 0 to {n_classes - 1}. "
            "Check that the data and the model belong together."
        )


def _plain(name: str) -> str:
    """A folder can't be called "T-shirt/top", so case, and what stands between words, don't count."""
    return re.sub(r"(?<=\w)[\s_/,-]+(?=\w)", "", unicodedata.normalize("NFC", name).casefold().strip())
