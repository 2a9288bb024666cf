"""Try the model on a sample of the whole source, to see whether its labels are read as it was trained on them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fpray.core.errors import JobError
from fpray.core.rows import Integers
from fpray.core.seeds import sample_ids
from fpray.core.work import Failure, InputRow
from fpray.inputs.classes import ModelClasses
from fpray.inputs.labels import Relabelled
from fpray.inputs.medium import Medium
from fpray.inputs.readings import MEANINGS, ClassOfLabel, Readings
from fpray.inputs.skill import NO_CLASS, Skill

SAMPLE_SIZES = (40, 200)
"""The first settles it for most models, and is part of the second."""
SAMPLE_SEED = 0
ROWS_PER_BATCH = 20
NEAR_CHANCE = 0.1
FAR_ABOVE_CHANCE = 0.3
"""Both are values of Cohen's kappa."""
TIMES_BETTER = 3
"""Another reading is a rival only if its kappa is so many times that of ours."""
RISK_OF_REFUSAL = 1e-4
RISK_OF_NOTE = 0.01


class Predictor(NamedTuple):
    """What the check needs of a model."""

    medium: Medium[Any]
    logits: Callable[[Tensor], Any]
    dtype: torch.dtype
    digest: str


class _Sample(NamedTuple):
    """Labelled rows, with the class that the model gives each."""

    labels: Integers
    """As the source numbers them."""
    predictions: Integers

    def classes(self, class_of: ClassOfLabel) -> Integers:
        return np.array([class_of.get(label, NO_CLASS) for label in self.labels.tolist()], np.int64)

    def accuracy(self, class_of: ClassOfLabel) -> float:
        classes = self.classes(class_of)
        are_right = (classes == self.predictions)[classes != NO_CLASS]
        return float(are_right.mean()) if len(are_right) else 0

    def skill(self, class_of: ClassOfLabel) -> Skill | None:
        """None without two classes, as a model that always gives one answer could not be told from a good one."""
        classes = self.classes(class_of)
        has_class = classes != NO_CLASS
        if len(set(classes[has_class])) < 2:
            return None
        return Skill.of(self.labels, classes, self.predictions, has_class)

    def kappa_as_rival(self, other: ClassOfLabel, ours: ClassOfLabel) -> float:
        """The other reading's kappa on the rows where the two differ, if it is clearly the better there. Else 0."""
        other_classes, our_classes = self.classes(other), self.classes(ours)
        disputed = other_classes != our_classes
        if not disputed.any():
            return 0
        other_skill = Skill.of(self.labels, other_classes, self.predictions, disputed)
        our_skill = Skill.of(self.labels, our_classes, self.predictions, disputed)
        is_rival = other_skill.is_shown_above(0, RISK_OF_REFUSAL) and other_skill.kappa > TIMES_BETTER * our_skill.kappa
        return other_skill.kappa if is_rival else 0


def check_labels(source: Relabelled, classes: ModelClasses, model: Predictor) -> str | None:
    """Refuse labels that the model knows under another reading. Returns a note if the model is near chance."""
    ours = source.class_of
    if not ours:
        return None
    readings = Readings(source.source.numbering, classes)
    fitting = readings.fitting()
    for sample in _samples(source, model):
        skill = sample.skill(ours)
        is_best = all(sample.accuracy(other) <= sample.accuracy(ours) for other in fitting.values())
        if skill and is_best and skill.is_shown_above(NEAR_CHANCE, RISK_OF_NOTE):
            return None

    kappas = {reading: sample.kappa_as_rival(other, ours) for reading, other in fitting.items()}
    rival = max(kappas, key=kappas.__getitem__)
    finding = f"it is right for {sample.accuracy(ours):.0%} of {len(sample.labels)} sampled inputs"
    if kappas[rival] > 0:
        finding += f", but for {sample.accuracy(fitting[rival]):.0%} if {MEANINGS[rival]}"
    if kappas[rival] >= FAR_ABOVE_CHANCE and source.reading is None:
        raise JobError(
            f"data.source: the labels don't seem to be read as the model knows them: {finding}. Say so with "
            f"`{readings.setting_for(rival)}`, or keep this reading with `data.labels: {readings.name_of(ours)}`."
        )

    if not (skill and skill.kappa < NEAR_CHANCE and skill.is_shown_below(FAR_ABOVE_CHANCE, RISK_OF_NOTE)):
        return None
    if kappas[rival] > 0:
        return f"The model is near chance on this data: {finding}. That is `data.labels: {rival}`."
    return (
        f"The model is near chance on this data, under every usual reading of the labels: {finding}. "
        "Check its preprocessing, such as `model.normalize` or the units of columns, and the order of its classes."
    )


def _samples(source: Relabelled, model: Predictor) -> Iterator[_Sample]:
    """Ever larger ones. No row is classified twice."""
    seen: set[int] = set()
    labels: list[int] = []
    predictions: list[int] = []
    for size in SAMPLE_SIZES:
        ids = [place for place in sample_ids(len(source), size, SAMPLE_SEED, "labels") if place not in seen]
        seen.update(ids)
        for start in range(0, len(ids), ROWS_PER_BATCH):
            rows = source.source.read(ids[start : start + ROWS_PER_BATCH])
            for label, prediction in _predicted(rows, model):
                labels.append(label)
                predictions.append(prediction)
        yield _Sample(np.array(labels, np.int64), np.array(predictions, np.int64))


def _predicted(rows: Sequence[InputRow], model: Predictor) -> list[tuple[int, int]]:
    """The label and the prediction of each row that has both."""
    batches: dict[Hashable, list[tuple[int, Any]]] = defaultdict(list)
    for row in rows:
        if row.columns["label"] is None:
            continue
        decoded = model.medium.decode(row.input)
        if not isinstance(decoded, Failure):
            batches[model.medium.batch_key(decoded)].append((row.columns["label"], decoded))

    pairs = []
    for batch in batches.values():
        labels, inputs = zip(*batch, strict=True)
        with suppress(Exception):  # The run tells of an input that the model fails on, if it comes to it.
            logits = model.logits(model.medium.received(inputs, "cpu", model.dtype))
            for label, row_logits in zip(labels, logits, strict=True):
                if row_logits.isfinite().all():
                    pairs.append((label, int(row_logits.argmax())))
    return pairs
