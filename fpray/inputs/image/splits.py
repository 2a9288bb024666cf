"""The rows that a model learns from, followed by those on which it is tested."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fpray.core.errors import JobError
from fpray.core.seeds import sample_ids
from fpray.core.work import InputRow
from fpray.inputs.image.decoding import Shape, readable
from fpray.inputs.image.source import open_images
from fpray.inputs.labels import match_labels
from fpray.inputs.settings import Data
from fpray.inputs.source import Source, survey


class TrainThenTest(Source):
    def __init__(
        self, data: Data, test: str | None, test_limit: int | None, classes: Sequence[str] | None, folder: Path
    ) -> None:
        train = open_images(data, folder, "train")
        train_ids: Sequence[int] = range(len(train))[: data.limit]
        try:
            held = open_images(replace(data, source=test or data.source, split=None), folder)
        except JobError:
            if test:
                raise
            held = train  # It has splits, and none is for testing.
        test_ids: Sequence[int] = range(len(held))[:test_limit]
        tested_on = test or f"the test split of {data.source}"
        if len(held) == len(train) and survey(held.read([0])) == survey(train.read([0])):
            if test:
                raise JobError("training.test: this is the training data. Leave it out to hold back a tenth.")
            tenth = sample_ids(len(train_ids), len(train_ids) // 10, 0, "held out")
            train_ids, test_ids = sorted(set(train_ids) - set(tenth)), tenth[:test_limit]
            tested_on = f"a held-out tenth of {data.source}"

        found = [survey(train.scan(train_ids)), survey(held.scan(test_ids))]
        if len(found[0].labels) < 2 or not found[1].labels:
            raise JobError(
                "data.source: training needs labelled images of two classes or more, and some to test on. "
                f"Classes among the training images: {len(found[0].labels)}; among the test images: "
                f"{len(found[1].labels)}."
            )
        self.classes = classes or train.classes
        self.n_classes = len(self.classes) if self.classes else max(found[0].labels | found[1].labels) + 1
        self.train = match_labels(train, found[0].labels, self.n_classes, self.classes), train_ids
        self.test = match_labels(held, found[1].labels, self.n_classes, self.classes), test_ids
        self.n_train, self.digest = len(train_ids), found[0].digest + found[1].digest

        self.facts = {"classes": self.classes, "tested_on": tested_on}

    def shape(self) -> Shape:
        """That of the first images."""
        images = readable((row.input for row in self.read(range(self.n_train)[:16])), None, "resize")
        if len(shapes := {image.shape for image in images}) != 1:
            raise JobError("model.input_shape: the first images don't share one. Give [channels, height, width].")
        channels, height, width = shapes.pop()
        return channels, height, width

    def __len__(self) -> int:
        return self.n_train + len(self.test[1])

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        (train, train_ids), (test, test_ids) = self.train, self.test
        return [
            *train.read([train_ids[i] for i in ids if i < self.n_train]),
            *test.read([test_ids[i - self.n_train] for i in ids if i >= self.n_train]),
        ]
