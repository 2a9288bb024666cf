"""An input with its stored explanations, set up again as its recursion had it."""

from importlib.resources import files
from typing import NamedTuple

import numpy as np
import torch

from fpray.core.rows import Integers, Mask, Numbers
from fpray.core.seeds import input_seed
from fpray.core.work import InputRow
from fpray.families.features.explainers.base import Explainer, Query
from fpray.families.features.explainers.settings import Explaining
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

    def first_scores(self, explainer: Explainer[Explaining]) -> Numbers:
        """As at the recursion's first step. As there, the explainer isn't asked about a blank input."""
        cut = self.system.cut
        if not self.live.any():
            return np.zeros(cut.width)
        live = torch.tensor(self.live[None], device=cut.x.device)
        return explainer.scores(Query(cut, live, self.system.target, [self.subject.seed]))[0].numpy()

    def best_first(self, scores: Numbers) -> Integers:
        """Ties fall at random. By position, they would favour the top of an image or the start of a text."""
        shuffled = self.system.stream(0, "ties").permutation(len(scores))
        return shuffled[np.argsort(-scores[shuffled], kind="stable")]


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
