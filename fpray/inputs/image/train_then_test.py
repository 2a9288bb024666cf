"""The images that a model learns from, followed by those on which it is tested."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fpray.core.errors import JobError
from fpray.core.seeds import sample_ids
from fpray.core.work import InputRow, Record
from fpray.inputs.classes import ModelClasses
from fpray.inputs.image.decoding import Shape, is_transparent, readable
from fpray.inputs.image.source import open_images
from fpray.inputs.labels import Relabelled
from fpray.inputs.numbering import Numbering
from fpray.inputs.readings import classes_in_data
from fpray.inputs.selection import chosen_rows, note_on_limit
from fpray.inputs.settings import Data
from fpray.inputs.source import Source, Survey, survey

FEWEST_CLASSES = 2
HOLD_OUT_ONE_IN = 10
HOLD_OUT_SEED = 0
"""It is not the job's seed, so that models of all seeds are tested on the same images."""
IMAGES_FOR_SHAPE = 16


@dataclass(frozen=True)
class _Selection:
    """Some of a source's rows."""

    source: Source
    ids: Sequence[int]

    def survey(self) -> Survey:
        return survey(self.source.scan(self.ids), partial(is_transparent, shape=None))

    def read(self, positions: Sequence[int]) -> list[InputRow]:
        return self.source.read([self.ids[position] for position in positions])


class TrainThenTest(Source):
    """The `n_train` training images, and then the test images, with one numbering of their classes.

    The test images are those of `test`, or else the data's test split, or else a tenth of the training images.
    """

    def __init__(
        self, data: Data, test: str | None, test_limit: int | None, classes: Sequence[str] | None, folder: Path
    ) -> None:
        training, testing, tested_on = _divide(data, test, test_limit, folder)
        if classes:
            model = ModelClasses(len(classes), classes)
        else:
            model = classes_in_data(training.source.numbering, data.labels, testing.source.numbering.numbers)
        training_source = Relabelled(training.source, model, data.labels)
        testing_source = Relabelled(testing.source, model, data.labels)
        _check_read_alike(training_source, testing_source)

        training_survey = training.survey()
        testing_survey = testing.survey()
        training_classes = set(training_source.classes_of(training_survey.labels)) - {None}
        testing_classes = set(testing_source.classes_of(testing_survey.labels)) - {None}
        _check_labels(len(training_classes), len(testing_classes))

        self.numbering = Numbering(classes=model.names)
        self.n_classes = model.count
        self.n_train = len(training.ids)
        self.facts: Record = {"classes": self.classes, "tested_on": tested_on}
        if data.limit:
            first_labels = training.source.labels_at(chosen_rows(training.source, data))
            if note := note_on_limit(training_source, first_labels):
                self.facts["notes"] = [note]

        self.digest = training_survey.digest + testing_survey.digest
        self.digest += training_source.digest(training_survey.labels) + testing_source.digest(testing_survey.labels)
        has_unseen_last_class = not model.names and model.count - 1 not in training_classes | testing_classes
        if has_unseen_last_class or model.names != (classes or training.source.classes):
            self.digest += repr((model.count, model.names))  # The rows alone don't tell what the classes are.

        self._training = replace(training, source=training_source)
        self._testing = replace(testing, source=testing_source)

    def __len__(self) -> int:
        return self.n_train + len(self._testing.ids)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        training_positions = [position for position in ids if position < self.n_train]
        testing_positions = [position - self.n_train for position in ids if position >= self.n_train]
        return self._training.read(training_positions) + self._testing.read(testing_positions)

    def shape(self) -> Shape:
        """Gives the shape that the first training images share, for a job that names none."""
        rows = self.read(range(min(self.n_train, IMAGES_FOR_SHAPE)))
        images = readable([row.input for row in rows], None, "resize")
        shapes = {image.shape for image in images}
        if len(shapes) != 1:
            raise JobError("model.input_shape: the first images don't share one. Give [channels, height, width].")
        channels, height, width = shapes.pop()
        return channels, height, width


def _divide(data: Data, test: str | None, test_limit: int | None, folder: Path) -> tuple[_Selection, _Selection, str]:
    """The training images, the test images, and words for where the latter come from."""
    training_source = open_images(data, folder, "train")
    training = _Selection(training_source, chosen_rows(training_source, data))
    testing_source = _open_test_images(data, test, folder)
    if testing_source is not None and not _seem_the_same(testing_source, training_source):
        tested_on = test or f"the test split of {data.source}"
        return training, _Selection(testing_source, range(len(testing_source))[:test_limit]), tested_on
    if test:
        raise JobError("training.test: this is the training data. Leave it out to hold back a tenth.")

    n_images = len(training.ids)
    held_out_places = sample_ids(n_images, n_images // HOLD_OUT_ONE_IN, HOLD_OUT_SEED, "held out")
    held_out_ids = [training.ids[place] for place in held_out_places]
    remaining_ids = sorted(set(training.ids) - set(held_out_ids))
    training = _Selection(training_source, remaining_ids)
    testing = _Selection(testing_source or training_source, held_out_ids[:test_limit])
    return training, testing, f"a held-out tenth of {data.source}"


def _open_test_images(data: Data, test: str | None, folder: Path) -> Source | None:
    try:
        return open_images(replace(data, source=test or data.source, split=None), folder)
    except JobError:
        if test:
            raise
        return None  # The data has splits, and none is for testing.


def _seem_the_same(one: Source, other: Source) -> bool:
    """Are they of one length, and do they begin with the same row?"""
    return len(one) == len(other) and survey(one.read([0])) == survey(other.read([0]))


def _check_read_alike(training: Relabelled, testing: Relabelled) -> None:
    """A reading that sorts the labels would number two different sets of them alike."""
    are_sorted = training.reading in ("sorted", "sorted-as-text")
    if are_sorted and testing.source.numbering.numbers.keys() != training.source.numbering.numbers.keys():
        raise JobError(
            "data.labels: the training and the test images have different labels, so they can't be sorted alike. "
            "Leave this key out, and list all labels in `model.classes`."
        )


def _check_labels(n_training_classes: int, n_testing_classes: int) -> None:
    if n_training_classes < FEWEST_CLASSES or n_testing_classes == 0:
        raise JobError(
            "data.source: training needs labelled images of two classes or more, and some to test on. "
            f"Classes among the training images: {n_training_classes}; among the test images: {n_testing_classes}. "
            "Of data that is sorted by class, take a `data.sample`, and no `data.limit`."
        )
