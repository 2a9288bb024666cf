"""From a row with its stored rules to its row of `lifts`. A rule counts as the set of the columns that it names."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from fpray.core.rows import Mask, Row
from fpray.core.seeds import derive, input_seed
from fpray.core.work import InputRow
from fpray.families.lift import Donors, agreement
from fpray.families.rules.anchors import Anchors
from fpray.families.rules.rule import columns_of
from fpray.families.rules.tracer import RuleTracer
from fpray.inputs.table.columns import Values
from fpray.models.classifiers.untrained import untrained
from fpray.recursion.rows import LiftRow

FEWEST_COLUMNS_TO_TEST = 2
"""With one column, even rules for two models that have nothing in common often agree."""


class RuledInput(NamedTuple):
    """One input that has a trace, with the columns of its first rule and of its last."""

    values: Values
    target: int
    seed: int
    first: Mask
    final: Mask


@dataclass
class RuleLiftMeter:
    """Measures the inputs of a shard, one by one. Each input's columns are its row of `sql/_columns.sql`."""

    tracer: RuleTracer
    donor_rows: Sequence[InputRow]
    n_donors: int
    sample_size: int
    tested_ids: Collection[int]
    """The inputs of the test for blindness."""
    failed_ids: Collection[int] = ()
    """The donors whose traces are errors. Every input's columns bring this list."""

    @cached_property
    def donors(self) -> Donors:
        return Donors(self.tracer.model, self.donor_rows, self.failed_ids)

    @cached_property
    def untrained_anchors(self) -> Anchors:
        model = untrained(self.tracer.model, self.donors.batches(), self.tracer.job.seed)
        return replace(self.tracer, model=model).anchors

    def __call__(self, shard: Sequence[InputRow]) -> list[Row]:
        self.failed_ids = set(shard[0].columns["failed_donors"])
        return [self._measure(input_row) for input_row in shard]

    def _measure(self, input_row: InputRow) -> LiftRow:
        stored = input_row.columns
        row = LiftRow(input_id=stored["input_id"], sample=self.sample_size, footing="rules")
        if stored["prediction"] is None:
            row.error = "its trace is an error"
            return row

        seed = input_seed(self.tracer.job.seed, row.input_id)
        one = RuledInput(input_row.input, stored["prediction"], seed, stored["first_mask"], stored["final_mask"])
        self._add_lifts(row, one)
        if row.input_id in self.tested_ids and row.donors and len(one.values) >= FEWEST_COLUMNS_TO_TEST:
            row.agreement_on_repeat = _agreement_with(self.tracer.anchors, one)
            row.agreement_on_other_model = _agreement_with(self.untrained_anchors, one)
        return row

    def _add_lifts(self, row: LiftRow, one: RuledInput) -> None:
        donors = self.donors.against(one.target, self.n_donors, np.random.RandomState(derive(one.seed, "donors")))
        row.donors = len(donors)
        if not donors:
            return
        # Where there are too few donors they serve again, beside other chance rules.
        fillings = np.stack(list(islice(cycle(donors), self.n_donors)))
        # Each donor has a chance rule of its own. The first rule and the final one are shuffled alike.
        stream = np.random.RandomState(derive(one.seed, "chance masks"))
        shuffles = np.stack([stream.permutation(len(one.values)) for _ in fillings])

        row.precision = self._share_staying(one, one.final, fillings)
        row.chance = self._share_staying(one, one.final[shuffles], fillings)
        row.lift = row.precision - row.chance
        row.first_precision = self._share_staying(one, one.first, fillings)
        row.first_chance = self._share_staying(one, one.first[shuffles], fillings)
        row.first_lift = row.first_precision - row.first_chance

    def _share_staying(self, one: RuledInput, own_columns: Mask, fillings: Values) -> float:
        """`own_columns` keep the input's values. It is one mask, or one for each filling."""
        classes = self.tracer.predict(np.where(own_columns, one.values, fillings))
        return float(np.mean(classes == one.target))


def _agreement_with(anchors: Anchors, one: RuledInput) -> float:
    """Of the stored first rule's columns and those of this search's, with the same seed and target."""
    named = np.zeros_like(one.first)
    named[columns_of(anchors(one.values, one.target, one.seed))] = True
    return agreement(one.first, named)
