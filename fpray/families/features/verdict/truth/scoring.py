"""From an input, its truth and its stored explanations to its row of `truth_scores`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fpray.core.rows import Mask, Row
from fpray.core.work import InputRow
from fpray.families.features.tracer import FeatureTracer
from fpray.families.features.verdict.truth.marking import Marker
from fpray.families.features.verdict.truth.rows import TruthRow


class TruthScores(NamedTuple):
    """Of one explanation."""

    precision: float | None
    recall: float
    iou: float


def scores(explanation: Mask, truth: Mask) -> TruthScores:
    """The truth must not be empty."""
    n_shared = int(np.count_nonzero(explanation & truth))
    n_kept = int(np.count_nonzero(explanation))
    n_true = int(np.count_nonzero(truth))
    precision = n_shared / n_kept if n_kept else None
    return TruthScores(precision, recall=n_shared / n_true, iou=n_shared / (n_kept + n_true - n_shared))


@dataclass
class TruthMeter:
    """Scores the inputs of a shard. Each is an `InputAndTruth`, whose columns are its row of `sql/_masks.sql`."""

    tracer: FeatureTracer
    marker: Marker

    def __call__(self, shard: Sequence[InputRow]) -> list[Row]:
        return [self._row(input_row) for input_row in shard]

    def _row(self, input_row: InputRow) -> TruthRow:
        model = self.tracer.model
        stored = input_row.columns
        row = TruthRow(input_id=stored["input_id"])
        if stored["prediction"] is None:
            row.error = "its trace is an error"
            return row
        truth = self.marker.as_explained(model.medium, input_row)
        if truth is None:
            return row

        decoded = model.medium.decode(input_row.input.stored)
        segments = model.cut([decoded], self.tracer.cutting).segments[0]
        feature_of_element = model.medium.places(decoded, segments).features
        row.precision, row.recall, row.iou = scores(stored["final_mask"][feature_of_element], truth)
        row.first_precision, row.first_recall, row.first_iou = scores(stored["first_mask"][feature_of_element], truth)
        row.reachable = scores(stored["live_mask"][feature_of_element], truth).recall
        return row
