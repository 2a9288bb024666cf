"""From the data's classes to the model's. Labels that can't be matched are refused."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from fpray.core.errors import JobError, nearest
from fpray.core.work import InputRow
from fpray.inputs.numbering import are_numbers
from fpray.inputs.source import Source

MOST_CLASSES_IN_MESSAGE = 20
BETWEEN_WORDS = re.compile(r"(?<=\w)[\s_/,-]+(?=\w)")
BETWEEN_SYNONYMS = ", "
"""ImageNet's classes have names such as "tabby, tabby cat"."""


class Relabelled(Source):
    """A source whose labels are the model's class numbers."""

    def __init__(self, source: Source, model_class_of: Mapping[int, int]) -> None:
        self.source = source
        self.model_class_of = model_class_of
        self.columns = source.columns

    def __len__(self) -> int:
        return len(self.source)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        return [self._relabelled(row) for row in self.source.read(ids)]

    def _relabelled(self, row: InputRow) -> InputRow:
        label = self.model_class_of.get(row.columns["label"])
        return row._replace(columns=row.columns | {"label": label})


def match_labels(
    source: Source,
    labels: set[int],
    n_classes: int,
    classes: Sequence[str] | None,
    aliases: Mapping[str, int] | None = None,
) -> Source:
    """Gives the source with the model's numbering.

    `labels` are those that occur in the source. `classes` names the model's outputs, and `aliases` has other
    names for them.
    """
    if source.classes and classes:
        _check_range(labels, len(source.classes), "the data's named classes")
        model_numbers = _match_names(source.classes, classes, aliases or {})
        return Relabelled(source, dict(enumerate(model_numbers)))

    if classes and are_numbers(classes):
        class_numbers = [int(name) for name in classes]
        if class_numbers != list(range(n_classes)):  # As when torchvision has sorted the folders as text: 0, 1, 10, 2.
            return _matched_by_number(source, sorted(labels), class_numbers)

    if source.classes and source.numbering.is_alphabetical:
        example = ", ".join(source.classes[:MOST_CLASSES_IN_MESSAGE])
        raise JobError(
            f"model.classes: the labels are names, and the model's {n_classes} outputs have none. List them "
            f"in the order of the outputs, as in `model.classes: [{example}]`."
        )
    _check_range(labels, n_classes, "the model's classes")
    return source


def _matched_by_number(source: Source, labels: list[int], class_numbers: list[int]) -> Source:
    names = [str(label) for label in labels]
    classes = [str(number) for number in class_numbers]
    model_numbers = _match_names(names, classes, {})
    return Relabelled(source, dict(zip(labels, model_numbers, strict=True)))


def _match_names(names: Sequence[str], classes: Sequence[str], aliases: Mapping[str, int]) -> list[int]:
    """Each name's class: the one spelt the same or, where no two could be confused, nearly the same."""
    if list(names) == list(classes):
        return list(range(len(names)))
    names_per_spelling = Counter(_plain(name) for name in names)
    classes_by_synonym = _classes_by_synonym(classes, aliases)
    numbers: list[int] = []
    for name in names:
        spelling = _plain(name)
        matches = {number for number, class_name in enumerate(classes) if class_name == name}
        if not matches and names_per_spelling[spelling] == 1:
            matches = {number for number, class_name in enumerate(classes) if _plain(class_name) == spelling}
        if not matches:
            matches = classes_by_synonym[spelling]
        if len(matches) != 1:
            how_many = "several classes" if matches else "no class"
            raise JobError(
                f"data.source: the model has {how_many} named `{name}`. {nearest(name, classes)} "
                "Rename the label, or give the classes the data's names in `model.classes`."
            )
        numbers.extend(matches)
    return numbers


def _classes_by_synonym(classes: Sequence[str], aliases: Mapping[str, int]) -> defaultdict[str, set[int]]:
    """The classes that each other name could mean, by its plain spelling."""
    meanings = defaultdict(set)
    for number, class_name in enumerate(classes):
        if BETWEEN_SYNONYMS in class_name:
            for synonym in class_name.split(BETWEEN_SYNONYMS):
                meanings[_plain(synonym)].add(number)
    for alias, number in aliases.items():
        meanings[_plain(alias)].add(number)
    return meanings


def _plain(name: str) -> str:
    """A folder can't be called "T-shirt/top", so case, and what stands between words, don't count."""
    folded = unicodedata.normalize("NFC", name).casefold().strip()
    return BETWEEN_WORDS.sub("", folded)


def _check_range(labels: set[int], n_classes: int, whose: str) -> None:
    strays = [label for label in labels if not 0 <= label < n_classes]
    if strays:
        raise JobError(
            f"data.source: the label {max(strays)} is not one of {whose}, 0 to {n_classes - 1}. "
            "Check that the data and the model belong together."
        )
