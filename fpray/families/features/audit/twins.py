"""Small perturbations. No two real inputs are ever this close, so twins alone give the curves' left ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fpray.core.seeds import derive, input_seed
from fpray.core.work import Failure, InputRow
from fpray.families.features.audit.rows import TwinRow
from fpray.families.features.system import Subject
from fpray.families.features.tracer import FeatureTracer
from fpray.inputs.medium import ContinuousMedium, continuous
from fpray.models.classifiers.classifier import Classifier
from fpray.recursion.classes import NOT_FINITE
from fpray.recursion.loop import recurse

LEAST_NOISE = 1e-3
MOST_NOISE = 1e-1
"""Both are standard deviations, in a pixel's range or in a column's own deviation."""
SEED_RANGE = 2**32


class Twin(NamedTuple):
    """A decoded input with noise wherever it differs from the baseline."""

    decoded: Any
    noise: float


def audited_medium(model: Classifier) -> ContinuousMedium[Any]:
    """The model's medium. A model of text is refused."""
    return continuous(model.medium, "model.source", "the audit is")


def twin_of(tracer: FeatureTracer, input_id: int, decoded: Any) -> Twin:
    """The input's one twin, whose noise has a log-uniform scale."""
    medium = audited_medium(tracer.model)
    stream = np.random.RandomState(derive(tracer.job.seed, "twin", input_id))
    noise = float(LEAST_NOISE * (MOST_NOISE / LEAST_NOISE) ** stream.random())
    cut = tracer.model.cut([decoded], tracer.cutting)
    if tracer.contrast:
        cut = tracer.contrast.applied(cut, tracer.model.logits(cut.x).argmax(1), tracer.model)
    room = medium.room(cut.x)
    push = noise * cut.x.new_tensor(stream.standard_normal(cut.x.shape)) * room.unit
    pushed = (cut.x + push).clamp(room.low, room.high)
    change = (pushed - cut.x).where(cut.x != cut.baseline, 0)
    return Twin(medium.shifted(decoded, change), noise)


@dataclass(frozen=True)
class TwinTracer:
    """The first stage of an audit: from a shard of inputs to the explanations of their twins."""

    tracer: FeatureTracer
    share: float
    """Of the inputs, that have a twin."""

    def __call__(self, shard: Sequence[InputRow]) -> list[TwinRow]:
        job = self.tracer.job
        twins = self._twins(shard)
        if not twins:
            return []
        # Under its input's own seed, so that a sampling explainer differs only by what the noise does to it.
        subjects = [Subject(input_id, twin.decoded, input_seed(job.seed, input_id)) for input_id, twin in twins.items()]
        system, have_class = self.tracer.system_for(subjects)
        traces = recurse(system, system.first_masks(), job.max_steps)

        twin_rows = []
        for row, (input_id, trace) in enumerate(zip(twins, traces, strict=True)):
            error = trace.error if have_class[row] else NOT_FINITE
            twin_row = TwinRow(input_id=input_id, noise=twins[input_id].noise, error=error)
            if error is None:
                n_features = int(system.cut.n_features[row])
                twin_row.prediction = int(system.target[row])
                twin_row.outcome = trace.outcome.value
                twin_row.first_mask = trace.path[min(1, trace.n_steps)][:n_features]
                twin_row.final_mask = trace.path[-1][:n_features]
            twin_rows.append(twin_row)
        return twin_rows

    def _twins(self, shard: Sequence[InputRow]) -> dict[int, Twin]:
        twins = {}
        for row in shard:
            has_twin = derive(self.tracer.job.seed, "has a twin", row.id) < self.share * SEED_RANGE
            if not has_twin:
                continue
            decoded = self.tracer.model.medium.decode(row.input)
            if not isinstance(decoded, Failure):
                twins[row.id] = twin_of(self.tracer, row.id, decoded)
        return twins
