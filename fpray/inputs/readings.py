"""The usual ways to read a source's labels as a model's classes. Where two are likely, the job has to choose."""

import json
from collections.abc import Collection, Sequence
from typing import NoReturn

from fpray.core.errors import JobError
from fpray.inputs.classes import MOST_CLASSES_IN_MESSAGE, ModelClasses
from fpray.inputs.numbering import NO_LABEL, Numbering, whole_number
from fpray.inputs.settings import Reading

MEANINGS: dict[Reading, str] = {
    "by-name": "the labels are the names of the model's classes",
    "from-0": "the labels count the model's outputs from 0",
    "from-1": "the labels count the model's outputs from 1",
    "sorted": "the model's outputs are the labels in rising order",
    "sorted-as-text": "the model's outputs are the labels sorted as text, which is how torchvision numbers folders",
}
FIRST_LABELS: dict[Reading, int] = {"from-0": 0, "from-1": 1}
GAP_MARKS = {"na", "n/a", "#n/a", "<na>", "nan", "null"}
GAP_MARK_AMONG_NUMBERS = "none"
"""Among names it is as likely to be a class."""
RENAME = "Rename the label, or give the classes the data's names in `model.classes`."
SIGNS = {-1, 1}
SIGNS_AND_ZERO = {-1, 0, 1}

ClassOfLabel = dict[int, int]
"""The model's class for each of a source's numbers. One that is left out stands for no label."""


class Readings:
    """What all the labels of one source can mean for one model."""

    def __init__(self, numbering: Numbering, model: ModelClasses) -> None:
        self.numbering = numbering
        self.model = model
        self.counted = model
        """The classes that the labels count or name: the model's, or the data's own, which are matched by name."""
        self.model_class_of: Sequence[int] = range(model.count)
        are_known = model.names and all(map(model.knows, numbering.recorded_names or ()))
        self.data_names = numbering.own_names or (numbering.recorded_names if are_known else None)
        if self.data_names and model.names:
            self.counted = ModelClasses(len(self.data_names))
            self.model_class_of = _advising_names(model, self.data_names)

        self.labels = _without_gaps(numbering.numbers, self.counted)
        self.numbers = _numbers_of(self.labels)
        """The whole numbers that the labels spell. None if any is a name."""

    def chosen(self, reading: Reading | None) -> ClassOfLabel:
        """Gives the classes under the job's `data.labels` or, without that, by default."""
        if reading is None:
            by_default = self._by_default()
            self._refuse_doubtful_minus_one(by_default)
            return by_default
        classes = self._under(reading)
        if classes is None:
            raise JobError(
                f"data.labels: `{reading}` means that {MEANINGS[reading]}, and the labels {self._listed()} don't fit "
                f"{self.counted.count:,} classes in that way. {self._advice() or 'Leave this key out.'}"
            )
        return classes

    def fitting(self) -> dict[Reading, ClassOfLabel]:
        """Gives the readings that the labels allow. Of those that come to the same, it has the first."""
        found: dict[Reading, ClassOfLabel] = {}
        for reading in MEANINGS:
            classes = self._under(reading)
            if classes is not None and classes not in found.values():
                found[reading] = classes
        return found

    def setting_for(self, reading: Reading) -> str:
        """Writes the key and the value that choose a reading. A model's own names are never given up for it."""
        model = self.model
        has_names_to_lose = model.aliases or (model.names and self.numbers and not model.are_named_by_numbers)
        is_listable = reading not in ("by-name", "from-0") and model.count <= MOST_CLASSES_IN_MESSAGE
        if has_names_to_lose or self.data_names or not is_listable:
            return f"data.labels: {reading}"
        return f"model.classes: {_as_yaml(_labels_of_outputs(reading, self.labels, model.count))}"

    def name_of(self, classes: ClassOfLabel) -> Reading:
        """Gives the reading under which the labels are these classes."""
        return next(reading for reading, fit in self.fitting().items() if fit == classes)

    def is_default(self, classes: ClassOfLabel) -> bool:
        """Are these the classes where names go by name, and numbers count from 0?"""
        return classes == self._under("by-name" if self._are_names() else "from-0")

    def _by_default(self) -> ClassOfLabel:
        return self._by_name_or_refuse() if self._are_names() else self._from_zero_or_refuse()

    def _refuse_doubtful_minus_one(self, classes: ClassOfLabel) -> None:
        if self._minus_one_may_be_a_class(classes):
            advice = self._advice(with_a_class=self._number_of_minus_one())
            raise JobError(
                f"data.source: the labels are {self._listed()}, and -1 could be a class, or stand for no label. "
                f"{advice or 'If it is a class, list the label of each output in `model.classes`.'} "
                f"If -1 is no label, say so with `data.labels: {self.name_of(classes)}`."
            )

    def _are_names(self) -> bool:
        if self.numbers is None or self.counted.are_named_by_numbers:
            return True
        spelt_out = [label for label in self.labels if not _is_minus_one(label)]
        are_digits = all(label.strip().isdecimal() for label in spelt_out)
        return not are_digits and all(self.counted.knows(label) for label in spelt_out)

    def _minus_one_may_be_a_class(self, classes: ClassOfLabel) -> bool:
        numbers = self.numbers or set()
        if NO_LABEL not in numbers or self._number_of_minus_one() in classes:
            return False
        are_one_too_low = 1 < len(numbers) == max(numbers) + 2 <= self.counted.count
        return numbers == SIGNS or are_one_too_low

    def _number_of_minus_one(self) -> int:
        return next(self.numbering.numbers[label] for label in self.labels if _is_minus_one(label))

    def _under(self, reading: Reading) -> ClassOfLabel | None:
        """None if the labels don't allow this reading."""
        if reading == "by-name" and self.counted is not self.model:
            return self._under("from-0")
        if reading == "by-name":
            try:
                return self._by_name() if self.model.names else None
            except JobError:
                return None

        places: dict[str | int, int]
        if reading in FIRST_LABELS:
            first = FIRST_LABELS[reading]
            places = {
                number: number - first for number in self.numbers or () if 0 <= number - first < self.counted.count
            }
        else:
            outputs = _labels_of_outputs(reading, self.labels, self.counted.count)
            places = {_key(label): place for place, label in enumerate(outputs)}

        classes = {}
        for label in self.labels:
            if _key(label) in places:
                classes[self.numbering.numbers[label]] = self.model_class_of[places[_key(label)]]
            elif not _is_minus_one(label):
                return None
        return classes

    def _by_name(self) -> ClassOfLabel:
        spellings = {}
        for label in self.labels:
            spelling = label if self.numbers is None or self.model.knows(label) else str(whole_number(label))
            if self.model.knows(spelling) or not _is_minus_one(label):
                spellings[label] = spelling
        names = sorted(set(spellings.values()))
        class_of_name = dict(zip(names, self.model.named(names), strict=True))
        return {self.numbering.numbers[label]: class_of_name[spelling] for label, spelling in spellings.items()}

    def _by_name_or_refuse(self) -> ClassOfLabel:
        if not self.model.names:
            self._ask_for_names()
        try:
            return self._by_name()
        except JobError as error:
            raise JobError(f"{error} {(self.numbers and self._advice()) or RENAME}") from None

    def _ask_for_names(self) -> NoReturn:
        names = [label for label in self.labels if not _is_minus_one(label)]
        message = (
            f"model.classes: the labels are names, and the model's {self.model.count:,} outputs have none. "
            "List them in the order of the outputs"
        )
        if len(names) <= MOST_CLASSES_IN_MESSAGE:
            raise JobError(f"{message}, as in `model.classes: {_as_yaml(names)}`.")
        raise JobError(f"{message}. {self._advice()}".strip())

    def _from_zero_or_refuse(self) -> ClassOfLabel:
        classes = self._under("from-0")
        if classes is not None:
            return classes
        count = self.counted.count
        stray = max(number for number in self.numbers or () if not NO_LABEL <= number < count)
        whose = "the model's classes" if self.counted is self.model else "the data's named classes"
        raise JobError(
            f"data.source: the label {stray} is not one of {whose}, 0 to {count - 1}. "
            + (self._advice() or "Check that the data and the model belong together.")
        )

    def _advice(self, with_a_class: int | None = None) -> str:
        """How to choose each reading that fits, or each in which the label of that number has a class."""
        readings = [reading for reading, fit in self.fitting().items() if with_a_class is None or with_a_class in fit]
        return " ".join(f"If {MEANINGS[reading]}, say so with `{self.setting_for(reading)}`." for reading in readings)

    def _listed(self) -> str:
        labels = [str(label) for label in (sorted(self.numbers) if self.numbers else self.labels)]
        if len(labels) > MOST_CLASSES_IN_MESSAGE:
            return f"{labels[0]} to {labels[-1]}"
        *others, last = labels
        return f"{', '.join(others)} and {last}" if others else last


def classes_in_data(numbering: Numbering, reading: Reading | None, test_labels: Collection[str] = ()) -> ModelClasses:
    """Gives the classes of a model that takes them from its data. Numbers go up to the highest `test_labels` too."""
    if numbering.own_names:
        return ModelClasses(len(numbering.own_names), numbering.own_names)
    labels = _without_gaps(numbering.numbers, ModelClasses(0))
    numbers = _numbers_of(labels)
    if numbers is None or (labels == numbering.classes and reading is None):
        names = [label for label in labels if not _is_minus_one(label)]
        return ModelClasses(len(names), names)

    if reading is None and (numbers in (SIGNS, SIGNS_AND_ZERO) or min(numbers, default=0) < NO_LABEL):
        return ModelClasses(len(numbers))  # `Readings` then asks what the negative labels are.
    highest = max((whole_number(label) or 0 for label in [*labels, *test_labels]), default=0)
    if reading in (None, "from-0", "by-name"):
        return ModelClasses(highest + 1)
    count = highest if reading == "from-1" else len(numbers)
    return ModelClasses(count, _labels_of_outputs(reading, labels, count))


def _labels_of_outputs(reading: Reading, labels: Sequence[str], count: int) -> list[str]:
    """The label that stands for each output. The list is empty where these labels can't tell."""
    if reading in FIRST_LABELS:
        return [str(FIRST_LABELS[reading] + place) for place in range(count)]
    if len(labels) != count:
        labels = [label for label in labels if not _is_minus_one(label)]
    numbers = _numbers_of(labels)
    if reading == "sorted":
        return [str(number) for number in sorted(numbers)] if numbers and len(numbers) == count else []
    if len(labels) == count:
        return sorted(labels)
    if numbers and max(numbers) <= count:  # The model was trained on folders of which this data lacks some.
        first = 1 if count in numbers else 0
        return sorted(str(first + place) for place in range(count))
    return []


def _without_gaps(labels: Collection[str], model: ModelClasses) -> list[str]:
    """The labels in alphabetical order, less those such as `NA`, unless the model has such a class."""

    def is_gap(label: str, marks: Collection[str]) -> bool:
        return label.strip().lower() in marks and not model.knows(label)

    present = sorted(label for label in labels if not is_gap(label, GAP_MARKS))
    others = [label for label in present if not is_gap(label, [GAP_MARK_AMONG_NUMBERS])]
    return present if _numbers_of(others) is None else others


def _numbers_of(labels: Collection[str]) -> set[int] | None:
    numbers = [whole_number(label) for label in labels]
    if None in numbers:
        return None
    return {number for number in numbers if number is not None}


def _key(label: str) -> str | int:
    """What all spellings of a label have in common, such as "7", "07" and "7.0"."""
    number = whole_number(label)
    return label if number is None else number


def _is_minus_one(label: str) -> bool:
    return whole_number(label) == NO_LABEL


def _advising_names(model: ModelClasses, names: Sequence[str]) -> list[int]:
    try:
        return model.named(names)
    except JobError as error:
        raise JobError(f"{error} {RENAME}") from None


def _as_yaml(names: Sequence[str]) -> str:
    """In quotes, or YAML would take 1 and True for no names."""
    return json.dumps(list(names), ensure_ascii=False)
