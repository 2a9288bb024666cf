"""The images that a model learns from, followed by those on which it is tested."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from fpray.core.errors import JobError
from fpray.core.seeds import sample_ids
from fpray.core.work import InputRow
from fpray.inputs.image.decoding import Shape, readable
from fpray.inputs.image.source import open_images
from fpray.inputs.labels import match_labels
from fpray.inputs.numbering import Numbering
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

    @classmethod
    def first(cls, source: Source, limit: int | None) -> Self:
        return cls(source, range(len(source))[:limit])

    def survey(self) -> Survey:
        return survey(self.source.scan(self.ids))

    def read(self, positions: Sequence[int]) -> list[InputRow]:
        return self.source.read([self.ids[position] for position in positions])

    def matched(self, labels: set[int], n_classes: int, classes: Sequence[str] | None) -> Self:
        return replace(self, source=match_labels(self.source, labels, n_classes, classes))


class TrainThenTest(Source):
    """The `n_train` training images, and then the test images, with one numbering of their classes.

    The test images are those of `test`, or else the data's test split, or else a tenth of the training images.
    """

    def __init__(
        self, data: Data, test: str | None, test_limit: int | None, classes: Sequence[str] | None, folder: Path
    ) -> None:
        training, testing, tested_on = _divide(data, test, test_limit, folder)
        training_survey = training.survey()
        testing_survey = testing.survey()
        _check_labels(training_survey.labels, testing_survey.labels)

        self.numbering = Numbering(classes or training.source.classes)
        highest_label = max(training_survey.labels | testing_survey.labels)
        self.n_classes = len(self.classes) if self.classes else highest_label + 1
        self.n_train = len(training.ids)
        self.digest = training_survey.digest + testing_survey.digest
        self.facts = {"classes": self.classes, "tested_on": tested_on}
        self._training = training.matched(training_survey.labels, self.n_classes, self.classes)
        self._testing = testing.matched(testing_survey.labels, self.n_classes, self.classes)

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
    training = _Selection.first(training_source, data.limit)
    testing_source = _open_test_images(data, test, folder)
    if testing_source is not None and not _seem_the_same(testing_source, training_source):
        tested_on = test or f"the test split of {data.source}"
        return training, _Selection.first(testing_source, test_limit), tested_on
    if test:
        raise JobError("training.test: this is the training data. Leave it out to hold back a tenth.")

    n_images = len(training.ids)
    held_out_ids = sample_ids(n_images, n_images // HOLD_OUT_ONE_IN, HOLD_OUT_SEED, "held out")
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


def _check_labels(training_labels: set[int], testing_labels: set[int]) -> None:
    if len(training_labels) < FEWEST_CLASSES or not testing_labels:
        raise JobError(
            "data.source: training needs labelled images of two classes or more, and some to test on. "
            f"Classes among the training images: {len(training_labels)}; among the test images: "
            f"{len(testing_labels)}."
        )
