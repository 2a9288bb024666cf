"""Small perturbations. No two real inputs are ever this close, so they alone give the curves' left ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fpray.core.seeds import derive, input_seed
from fpray.core.work import Failure, InputRow, Record, Tables
from fpray.families.features.system import Masking
from fpray.families.features.tracer import Experiment
from fpray.recursion.loop import recurse

LEAST_NOISE, MOST_NOISE = 1e-3, 1e-1
"""Standard deviations, in a pixel's range or in a column's own deviation."""


def twin_of(traced: Experiment, input_id: int, given: Any) -> tuple[Any, float]:
    """A decoded input with noise wherever it differs from the baseline, and the noise's scale."""
    stream = np.random.RandomState(derive(traced.job.seed, "twin", input_id))
    noise = float(LEAST_NOISE * (MOST_NOISE / LEAST_NOISE) ** stream.random())
    cut = traced.model.cut([given], traced.cutting)
    room = traced.model.medium.room(cut.x)
    push = noise * cut.x.new_tensor(stream.standard_normal(cut.x.shape)) * room.unit
    change = ((cut.x + push).clamp(room.low, room.high) - cut.x).where(cut.x != cut.baseline, 0)
    return traced.model.medium.shifted(given, change), noise


@dataclass(frozen=True)
class Twins:
    """From a shard of inputs to the explanations of their twins."""

    traced: Experiment
    share: float

    def __call__(self, rows: Sequence[InputRow]) -> Tables:
        model, job = self.traced.model, self.traced.job
        chosen = (row for row in rows if derive(job.seed, "has a twin", row.id) < self.share * 2**32)
        decoded = {row.id: model.medium.decode(row.input) for row in chosen}
        twins = {i: twin_of(self.traced, i, given) for i, given in decoded.items() if not isinstance(given, Failure)}
        if not twins:
            return {}
        inputs = [twin for twin, _ in twins.values()]
        cut = model.cut(inputs, self.traced.cutting)
        logits = model.logits(cut.x)
        # Under its input's own seed, so that a sampling explainer differs only by what the noise does to it.
        seeds = [input_seed(job.seed, i) for i in twins]
        system = Masking(self.traced.explainer, cut, logits.argmax(1), seeds, inputs, [None] * len(inputs))
        traces, records = recurse(system, list(cut.live().numpy()), job.max_steps), []
        for row, (input_id, trace) in enumerate(zip(twins, traces, strict=True)):
            error = trace.error if logits[row].isfinite().all() else "the model's logits are not finite"
            first, final = (trace.path[step][: int(cut.n_features[row])] for step in (min(1, trace.n_steps), -1))
            found: Record = {"prediction": int(system.target[row]), "outcome": trace.outcome.value}
            found |= {"first_mask": first, "final_mask": final}
            records.append({"input_id": input_id, "noise": twins[input_id][1]} | ({"error": error} if error else found))
        return {"audit_twins": records}
