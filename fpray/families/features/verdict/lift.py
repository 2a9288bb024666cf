"""From an explained input to its rows of `lifts` and `kept_places`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fpray.core.rows import Mask, Row
from fpray.core.work import InputRow
from fpray.families.features.explainers.base import Explainer
from fpray.families.features.explainers.settings import Explaining
from fpray.families.features.tracer import FeatureTracer
from fpray.families.features.verdict.blindness import agreement_with
from fpray.families.features.verdict.explained import Explained, explained
from fpray.families.features.verdict.rows import PlaceRow
from fpray.families.lift import Donors
from fpray.models.classifiers.untrained import untrained
from fpray.recursion.rows import LiftRow


class Precisions(NamedTuple):
    """How often the class stays under a mask, and under chance masks of its size."""

    of_mask: float
    of_chance: float

    @property
    def lift(self) -> float:
        return self.of_mask - self.of_chance


@dataclass
class LiftMeter:
    """Measures the inputs of a shard, one by one. Each input's columns are its row of `sql/_masks.sql`."""

    tracer: FeatureTracer
    donor_rows: Sequence[InputRow]
    n_donors: int
    sample_size: int
    footing: str
    placed_ids: Collection[int]
    """The inputs that get rows in `kept_places`."""
    failed_ids: Collection[int] = ()
    """The donors whose traces are errors. Every input's columns bring this list."""

    @cached_property
    def donors(self) -> Donors:
        return Donors(self.tracer.model, self.donor_rows, self.failed_ids)

    @cached_property
    def untrained_explainer(self) -> Explainer[Explaining]:
        tracer = self.tracer
        return tracer.explainer_of(untrained(tracer.model, self.donors.batches(), tracer.job.seed))

    def __call__(self, shard: Sequence[InputRow]) -> list[Row]:
        self.failed_ids = set(shard[0].columns["failed_donors"])
        rows: list[Row] = []
        for input_row in shard:
            row = LiftRow(input_id=input_row.columns["input_id"], sample=self.sample_size, footing=self.footing)
            rows.append(row)
            one = explained(self.tracer, input_row)
            if one is None:
                row.error = "its trace is an error"
                continue
            self.add_lifts(row, one)
            if input_row.columns["is_tested"] and row.donors:
                self._add_agreements(row, one)
            if row.input_id in self.placed_ids:
                rows += self._places(one)
        return rows

    def add_lifts(self, row: LiftRow, one: Explained) -> None:
        """Fill in the precisions of the input's two masks, for its target."""
        donors = self.donors.against(one.target, self.n_donors, one.system.stream(0, "donors"))
        row.donors = len(donors)
        if not donors:
            return
        fillings = self._fillings(one, donors)
        final = self._precisions(one, one.final, fillings)
        first = final if np.array_equal(one.first, one.final) else self._precisions(one, one.first, fillings)
        row.precision = final.of_mask
        row.chance = final.of_chance
        row.lift = final.lift
        row.first_precision = first.of_mask
        row.first_chance = first.of_chance
        row.first_lift = first.lift

    def _fillings(self, one: Explained, donors: Sequence[Any]) -> Tensor:
        """As many as the job asks for. Where there are fewer donors they serve again, beside other chance masks."""
        model = self.tracer.model
        pairs = islice(pairwise(cycle(donors)), self.n_donors)
        fillings = [model.medium.filling(one.subject.decoded, donor, second) for donor, second in pairs]
        return model.medium.received(fillings, model.device, model.dtype)

    def _precisions(self, one: Explained, mask: Mask, fillings: Tensor) -> Precisions:
        # Each donor has a chance mask of its own. The first mask and the final one are moved by the same offsets.
        stream = one.system.stream(0, "chance masks")
        medium = self.tracer.model.medium
        chance_masks = medium.elsewhere(mask, one.live, self.tracer.cutting, stream, len(fillings))
        return Precisions(
            of_mask=self._share_staying(one, np.tile(mask, (len(fillings), 1)), fillings),
            of_chance=self._share_staying(one, chance_masks, fillings),
        )

    def _share_staying(self, one: Explained, masks: Mask, fillings: Tensor) -> float:
        model = self.tracer.model
        cut = one.system.cut
        own_features = masks if model.medium.blank_is_filled else masks | ~one.live
        own_places = cut.spread(torch.from_numpy(own_features))
        logits = model.logits(torch.where(own_places, cut.x, fillings))
        stays = logits.isfinite().all(1) & (logits.argmax(1) == one.target)
        return int(stays.count_nonzero()) / len(stays)

    def _add_agreements(self, row: LiftRow, one: Explained) -> None:
        """The repeat shows how far the masks change by themselves, so that noise doesn't pass for dependence."""
        row.agreement_on_repeat = agreement_with(self.tracer.explainer, one)
        row.agreement_on_other_model = agreement_with(self.untrained_explainer, one)

    def _places(self, one: Explained) -> Iterator[PlaceRow]:
        places = self.tracer.model.medium.places(one.subject.decoded, one.system.cut.segments[0])
        sizes = np.bincount(places.numbers)
        live_shares = np.bincount(places.numbers, one.live[places.features]) / sizes
        kept_shares = np.bincount(places.numbers, one.final[places.features]) / sizes
        for name, live, kept in zip(places.names, live_shares, kept_shares, strict=True):
            yield PlaceRow(input_id=one.subject.input_id, place=name, live=live, kept=kept)
