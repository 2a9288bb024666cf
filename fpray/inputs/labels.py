"""A source with the model's class numbers for labels."""

import hashlib
from collections.abc import Sequence

from fpray.core.work import InputRow
from fpray.inputs.classes import ModelClasses
from fpray.inputs.numbering import BOOLEANS, NO_LABEL
from fpray.inputs.readings import Readings
from fpray.inputs.settings import Reading
from fpray.inputs.source import Source


class Relabelled(Source):
    """A source whose labels are the model's classes. All its labels are matched, and any that can't be is refused."""

    def __init__(self, source: Source, model: ModelClasses, reading: Reading | None = None) -> None:
        """`reading` is the job's `data.labels`."""
        self.source = source
        self.columns = source.columns
        self.reading = reading
        readings = Readings(source.numbering, model)
        self.class_of = readings.chosen(reading)
        self._is_default = reading is None or readings.is_default(self.class_of)
        self._has_recorded_names = readings.data_names is not source.numbering.own_names
        self._booleans_are_names = all(model.knows(name) for name in BOOLEANS)

    def __len__(self) -> int:
        return len(self.source)

    @property
    def as_opened(self) -> Source:
        return self.source

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        rows = self.source.read(ids)
        return [row._replace(columns=row.columns | {"label": self.class_of.get(row.columns["label"])}) for row in rows]

    def classes_of(self, labels: Sequence[int | None]) -> list[int | None]:
        """Gives the class of each of these labels, as the source numbers them."""
        return [None if label is None else self.class_of.get(label) for label in labels]

    def digest(self, labels: Sequence[int | None]) -> str:
        """A hash of these labels' classes. It is empty where an id settles those by its data and its `model.classes`.

        It does so where the reading is the default, only -1 is no label, and no name moves a number.
        """
        numbering = self.source.numbering
        occurring = {label for label in labels if label is not None}
        has_other_gaps = any((label == NO_LABEL) == (label in self.class_of) for label in occurring)
        are_booleans = not numbering.is_alphabetical and numbering.numbers.keys() <= BOOLEANS.keys()
        has_moved = any(self.class_of.get(label) != label for label in occurring)
        has_named_booleans = are_booleans and self._booleans_are_names and has_moved
        has_moved_by_name = has_named_booleans or (self._has_recorded_names and has_moved)
        if self._is_default and not has_other_gaps and not has_moved_by_name:
            return ""
        return hashlib.sha256(repr(self.classes_of(labels)).encode()).hexdigest()
