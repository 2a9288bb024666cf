"""An input with its stored explanations, set up again as its recursion had it."""

from importlib.resources import files
from typing import NamedTuple

import torch

from fpray.core.rows import Mask
from fpray.core.seeds import input_seed
from fpray.core.work import InputRow
from fpray.families.features.system import Masking, Subject
from fpray.families.features.tracer import FeatureTracer

MASKS_QUERY = (files(__package__) / "sql" / "_masks.sql").read_text(encoding="utf-8")


class Explained(NamedTuple):
    """One input that has a trace."""

    system: Masking
    """Of this input alone, so that no measure of it depends on its shard."""
    live: Mask
    first: Mask
    final: Mask

    @property
    def subject(self) -> Subject:
        return self.system.subjects[0]

    @property
    def target(self) -> int:
        return int(self.system.target[0])


def explained(tracer: FeatureTracer, row: InputRow) -> Explained | None:
    """From an input whose columns are its row of `MASKS_QUERY`. None if its trace is an error."""
    stored = row.columns
    if stored["prediction"] is None:
        return None
    input_id = stored["input_id"]
    subject = Subject(input_id, tracer.model.medium.decode(row.input), input_seed(tracer.job.seed, input_id))
    system, _ = tracer.system_for([subject])
    # The stored class counts, even where a tie would round the other way in a batch of one.
    target = torch.full_like(system.target, stored["prediction"])
    system = Masking(system.explainer, system.subjects, system.cut, target)
    return Explained(system, stored["live_mask"], stored["first_mask"], stored["final_mask"])
