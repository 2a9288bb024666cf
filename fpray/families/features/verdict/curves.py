"""From an explained input to its row of `curves`: deletion and insertion, after Petsiuk, Das and Saenko (2018)."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch

from fpray.core.rows import Mask, Numbers, Row
from fpray.core.work import InputRow
from fpray.families.features.tracer import FeatureTracer
from fpray.families.features.verdict.curve_rows import CurveRow
from fpray.families.features.verdict.explained import Explained, explained

MOST_STEPS = 100


def counts_by_step(n_features: int) -> list[int]:
    """How many features have changed at each point of a curve: from none to all, and equally many at a time."""
    per_step = ceil(n_features / MOST_STEPS)
    return [*range(0, n_features, per_step), n_features]


@dataclass
class CurveMeter:
    """Measures the inputs of a shard, one by one. Each input's columns are its row of `sql/_masks.sql`."""

    tracer: FeatureTracer
    sample_size: int

    def __call__(self, shard: Sequence[InputRow]) -> list[Row]:
        rows: list[Row] = []
        for input_row in shard:
            row = CurveRow(input_id=input_row.columns["input_id"], sample=self.sample_size)
            rows.append(row)
            one = explained(self.tracer, input_row)
            if one is None:
                row.error = "its trace is an error"
                continue
            self._add_curves(row, one)
        return rows

    def _add_curves(self, row: CurveRow, one: Explained) -> None:
        scores = one.first_scores(one.system.explainer)
        if not np.isfinite(scores).all():
            row.error = "the explainer's scores are not finite"
            return

        order = one.best_first(scores)
        ranks = order.argsort()
        changed = np.stack([ranks < count for count in counts_by_step(len(order))])
        deletion = self._probabilities(one, ~changed)
        insertion = self._probabilities(one, changed)
        if not np.isfinite([deletion, insertion]).all():
            row.error = "the model's logits are not finite at some step"
            return

        feature_shares = self.tracer.model.medium.shares(one.system.cut)[0].numpy()
        shares = np.array([feature_shares[mask].sum() for mask in changed])
        row.shares = shares / shares[-1]  # So that rounding can't move the end from 1.
        row.deletion_curve = deletion
        row.insertion_curve = insertion
        row.deletion = float(np.trapezoid(deletion, row.shares))
        row.insertion = float(np.trapezoid(insertion, row.shares))

    def _probabilities(self, one: Explained, masks: Mask) -> Numbers:
        """Of the input's class, under each of these masks."""
        logits = self.tracer.model.logits(one.system.cut.support(torch.from_numpy(masks)))
        return logits.cpu().double().softmax(1)[:, one.target].numpy()
