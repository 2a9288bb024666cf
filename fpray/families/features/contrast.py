"""`baseline: contrast`: for each class, a row that the model puts in another, to stand in for removed columns.

A column can't be in an explanation where it equals the baseline, and scores nothing where the baseline's value is as
good for the class as its own. So the row starts as a typical one of a rival class, and then gives up such values.
Where it still hides a cause of one input, that input gets a changed copy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.core.rows import Integers
from fpray.core.seeds import sample_ids
from fpray.families.features.rows import ContrastRow
from fpray.inputs.cut import Cut
from fpray.inputs.table.layout import Layout
from fpray.models.classifiers.classifier import Classifier

Rows = NDArray[np.float64]
"""One row of a table, or (rows, columns)."""
NO_CLASS = -1
TRIED_ROWS = 32
"""On how many rows of a class each value is tried."""
QUANTILES = (0.5, 0.25, 0.75, 0.1, 0.9, 0.02, 0.98)
"""The values that are tried for a column of numbers, the most typical first."""
TRIED_CATEGORIES = 12
CAUSE_SHARE = 0.1
"""A column counts as a cause if one value of it takes at least this share of the tried rows out of their class."""
SHOWING_SHARE = 0.25
"""A value shows that cause if it takes out at least this share of what the best value does."""


@dataclass(frozen=True)
class Contrast:
    """The baselines of one experiment."""

    baselines: Rows
    """(classes, columns)"""
    rows: Sequence[ContrastRow]
    """What the run records of them."""
    usual_values: Sequence[Sequence[float]]
    """For each column, the most typical first."""

    def applied(self, cut: Cut, predictions: Tensor, model: Classifier) -> Cut:
        """The cut in which each input has the baseline of its predicted class."""
        baselines = cut.x.new_tensor(self.baselines)[predictions]
        for row, baseline, prediction in zip(cut.x[:, 0], baselines, predictions, strict=True):
            self._uncover_causes(row, baseline, prediction, model)
        return replace(cut, baseline=baselines[:, None], contrasted=predictions)

    def _uncover_causes(self, row: Tensor, baseline: Tensor, prediction: Tensor, model: Classifier) -> None:
        """Where the baseline has the input's own value, give it one that alone changes the input's class, if any."""
        hidden_columns = (row == baseline).nonzero()[:, 0].tolist()
        changes = [(column, value) for column in hidden_columns for value in self.usual_values[column]]
        if not changes:
            return
        columns, values = zip(*changes, strict=True)
        changed = row.repeat(len(changes), 1)
        changed[range(len(changes)), list(columns)] = row.new_tensor(values)
        logits = model.logits(changed[:, None])
        have_left = logits.isfinite().all(1) & (logits.argmax(1) != prediction)
        for column, value in reversed(list(compress(changes, have_left.tolist()))):  # The most typical is set last.
            baseline[column] = value


def classes_of(model: Classifier, rows: Rows) -> Integers:
    """The prediction for each of these rows. It is `NO_CLASS` where the logits are not finite."""
    logits = model.logits(torch.from_numpy(rows)[:, None].to(model.device, model.dtype))
    return logits.argmax(1).where(logits.isfinite().all(1), NO_CLASS).cpu().numpy()


@dataclass(frozen=True)
class ClassifiedRows:
    """Rows of the background data, each with the class that the model puts it in."""

    model: Classifier
    layout: Layout
    rows: Rows
    classes: Integers
    seed: int

    def sample_without(self, own_class: int, size: int) -> Rows:
        """A seeded sample of the rows of other classes. If there are none, no input has this class: see `contrast`."""
        others = self.rows[self.classes != own_class]
        return self._sample(others if len(others) else self.rows, size)

    def contrast(self) -> Contrast:
        """A baseline for each class.

        A class that all rows are in gets the median, and no record. The plan refuses inputs of that class, so only
        a perturbed input can come to use it.
        """
        baselines = np.tile(self.layout.typical, (self.model.n_classes, 1))
        records = []
        for own_class in range(self.model.n_classes):
            if (self.classes == own_class).all():
                continue
            baseline = self._showing_causes(self._typical_rival(own_class), own_class)
            baselines[own_class] = baseline
            its_class = self._class_of(baseline)
            phrases = self.layout.phrases(baseline)
            records.append(ContrastRow(prediction=own_class, baseline=phrases, baseline_prediction=its_class))
        by_column = (self._usual_values(self.rows, column) for column in range(self.rows.shape[1]))
        without_gaps = [[value for value in values if not np.isnan(value)] for values in by_column]
        return Contrast(baselines, records, without_gaps)

    def _sample(self, rows: Rows, size: int) -> Rows:
        return rows[sample_ids(len(rows), size, self.seed, "contrast sample")]

    def _class_of(self, row: Rows) -> int:
        return int(classes_of(self.model, row[None])[0])

    def _is_outside(self, row: Rows, own_class: int) -> bool:
        return self._class_of(row) not in (own_class, NO_CLASS)

    def _typical_rival(self, own_class: int) -> Rows:
        """The medians and modes of the commonest other class. If those fall in `own_class`, its row nearest to them."""
        rival_class = np.bincount(self.classes[self.classes != own_class]).argmax()
        rivals = self.rows[self.classes == rival_class]
        typical = np.array([self._usual_values(rivals, column)[0] for column in range(rivals.shape[1])])
        if self._is_outside(typical, own_class):
            return typical

        spreads = np.where(self.layout.spread > 0, self.layout.spread, 1)
        differences = np.where(self.layout.categorical, rivals != typical, abs(rivals - typical) / spreads)
        distances = np.nan_to_num(differences, nan=1).sum(1)  # A gap counts like another category.
        return rivals[distances.argmin()]

    def _showing_causes(self, baseline: Rows, own_class: int) -> Rows:
        """The baseline, with another value in each column where its own hides a cause. It stays outside the class."""
        own_rows = self._sample(self.rows[self.classes == own_class], TRIED_ROWS)
        others = self.rows[self.classes != own_class]
        if not len(own_rows):
            return baseline

        for column in range(len(baseline)):
            values = np.array([baseline[column], *self._usual_values(others, column)])
            shares = self._shares_taken_out(own_rows, own_class, column, values)
            shows_cause = shares >= SHOWING_SHARE * shares.max()
            if shares.max() < CAUSE_SHARE or shows_cause[0]:
                continue
            for value in values[shows_cause]:
                changed = baseline.copy()
                changed[column] = value
                if self._is_outside(changed, own_class):
                    baseline = changed
                    break
        return baseline

    def _shares_taken_out(self, own_rows: Rows, own_class: int, column: int, values: Rows) -> NDArray[np.float64]:
        """For each value, the share of these rows that leave their class when the column gets it."""
        changed = np.tile(own_rows, (len(values), 1))
        changed[:, column] = values.repeat(len(own_rows))
        have_left = classes_of(self.model, changed) != own_class
        return have_left.reshape(len(values), -1).mean(1)

    def _usual_values(self, rows: Rows, column: int) -> list[float]:
        """Some values that a column has in these rows, the most typical first. A gap, if there is any, comes last."""
        is_gap = np.isnan(rows[:, column])
        present = rows[~is_gap, column]
        gaps = [np.nan] if is_gap.any() else []
        if not len(present):
            return gaps
        if self.layout.categorical[column]:
            categories, counts = np.unique(present, return_counts=True)
            usual = categories[np.argsort(-counts, kind="stable")][:TRIED_CATEGORIES]
        else:
            usual = np.quantile(present, QUANTILES, method="lower")
        return [*dict.fromkeys(usual.tolist()), *gaps]
