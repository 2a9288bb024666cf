"""What the families that have a lift share: the sample, the donors, and the measure of how far two masks agree."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from fpray.core.rows import Mask
from fpray.core.seeds import sample_ids
from fpray.core.work import Failure, InputRow
from fpray.core.workspace import Workspace
from fpray.families.measuring import SAMPLE_SEED
from fpray.families.plans import Measurement, RunPlan
from fpray.families.settings import LiftSettings
from fpray.inputs.image.decoding import is_transparent
from fpray.inputs.source import survey
from fpray.models.classifiers.classifier import Classifier

TESTED_FOR_BLINDNESS = 20
"""How many of the sample's inputs are explained again, on the model and on another."""
FOOTING_DIGITS = 8
FAILED_DONORS = """
SELECT coalesce(list(input_id), []) FROM traces
WHERE experiment = $experiment AND error IS NOT NULL AND list_contains($donors::BIGINT[], input_id)
"""


def sample_of(plan: RunPlan, settings: LiftSettings) -> list[int]:
    """The ids of the inputs that are measured."""
    count = plan.n_inputs if settings.sample == "all" else settings.sample
    return sample_ids(plan.n_inputs, count, SAMPLE_SEED, "verdict")


def part_of(input_ids: Sequence[int], count: int) -> frozenset[int]:
    """Up to `count` of a sample's inputs."""
    return frozenset(input_ids[place] for place in sample_ids(len(input_ids), count, SAMPLE_SEED, "part"))


class DonorRows(NamedTuple):
    """A seeded sample of the background data or the whole source: under a `limit`, sorted data lacks classes."""

    rows: list[InputRow]
    digest: str
    background_digest: str | None
    """Of the first rows of the background data. None if they are of the experiment's own source."""

    @classmethod
    def of(cls, plan: RunPlan, count: int, workspace: Workspace) -> "DonorRows":
        """Read them, once for all of a sweep."""
        are_inputs = plan.background is None
        source = plan.source.as_opened if plan.background is None else plan.background
        seed = plan.settings.seed

        def read() -> DonorRows:
            drawn = source.scan(sample_ids(len(source), count, seed, "donors"))
            rows = [InputRow(row.id, row.input, {}) for row in drawn]
            digest = survey(rows, partial(is_transparent, shape=plan.image_shape)).digest
            if are_inputs:
                return cls(rows, digest, None)
            first_rows = source.scan(range(min(count, len(source))))
            return cls(rows, digest, survey(first_rows).digest)

        donors = workspace.once((source, count, seed, plan.image_shape, "donors"), read)
        if not are_inputs:
            return donors
        # A donor that is an input too is known by that input's id, which in a sample is not its position.
        return donors._replace(rows=[row._replace(id=plan.source.id_at(row.id)) for row in donors.rows])

    @property
    def footing(self) -> str:
        """Lifts against different background data can't be compared."""
        return f", background {self.background_digest[:FOOTING_DIGITS]}" if self.background_digest else ""

    def given_to(self, stage: Measurement) -> Measurement:
        """The stage with these donors in its id, and with the column `failed_donors` added to its query."""
        return replace(
            stage,
            digests=stage.digests | {"data for the donors": self.digest},
            query=f"SELECT *, ({FAILED_DONORS}) AS failed_donors FROM (\n{stage.query}\n) ORDER BY input_id",
            parameters={**stage.parameters, "donors": [] if self.background_digest else [row.id for row in self.rows]},
        )


class Donors:
    """Other inputs, decoded, with the class that the model gives each."""

    def __init__(self, model: Classifier, rows: Sequence[InputRow], failed_ids: Collection[int]) -> None:
        """`failed_ids` are the inputs whose traces are errors. They may be what crashed a worker."""
        groups: dict[Hashable, list[Any]] = defaultdict(list)
        for row in rows:
            if row.id in failed_ids:
                continue
            decoded = model.medium.decode(row.input)
            if not isinstance(decoded, Failure):
                groups[model.medium.batch_key(decoded)].append(decoded)

        self.model = model
        self.groups = list(groups.values())
        self.decoded: list[Any] = []
        classes = []
        for group, x in zip(self.groups, self.batches(), strict=True):
            logits = model.logits(x)
            for decoded, is_finite, predicted in zip(group, logits.isfinite().all(1), logits.argmax(1), strict=True):
                if is_finite:
                    self.decoded.append(decoded)
                    classes.append(int(predicted))
        self.classes = np.array(classes)

    def batches(self) -> list[Tensor]:
        """All of them, as the network receives them."""
        return [self.model.medium.received(group, self.model.device, self.model.dtype) for group in self.groups]

    def against(self, target: int, count: int, stream: np.random.RandomState) -> list[Any]:
        """Up to `count` different ones that the model puts in another class.

        One of the same class would keep that under any mask. Where a class is common, that leaves no room for a lift.
        """
        others = np.flatnonzero(self.classes != target)
        return [self.decoded[place] for place in stream.permutation(others)[:count]]


def agreement(mask: Mask, other: Mask) -> float:
    """Cohen's kappa: 1 for equal masks, and 0 for those that agree no more than their sizes make them."""
    if np.array_equal(mask, other):
        return 1.0
    observed = np.count_nonzero(mask == other) / len(mask)
    share = np.count_nonzero(mask) / len(mask)
    other_share = np.count_nonzero(other) / len(mask)
    expected = share * other_share + (1 - share) * (1 - other_share)
    return float((observed - expected) / (1 - expected))
