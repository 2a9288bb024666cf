"""What the model makes of each state, and whether the job's properties hold there."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from fpray.core.rows import Mask, Numbers
from fpray.families.features.properties import NONE_FOUND, REFUTED, Robust, Stable
from fpray.families.features.rows import FeatureStep, FeatureTrace
from fpray.families.features.surroundings import counterexample, stability
from fpray.families.features.system import Masking
from fpray.models.classifiers.classifier import Classifier
from fpray.recursion.classes import classify
from fpray.recursion.judging import jaccard, judge
from fpray.recursion.loop import Trace
from fpray.recursion.properties import CustomProperty, Property, apply_properties


class MaskedRow(NamedTuple):
    """One row of a batch under one mask, and the step that this is."""

    row: int
    step: int
    mask: Mask


@dataclass(frozen=True)
class Observer:
    """Turns masks into rows of `steps`."""

    model: Classifier
    properties: Sequence[Property[FeatureStep]]

    def observe_paths(self, system: Masking, paths: Sequence[Sequence[Mask]]) -> list[list[FeatureStep]]:
        """The steps of every row's path, tested for the properties. All their states go through the model together."""
        states = [MaskedRow(row, step, mask) for row, path in enumerate(paths) for step, mask in enumerate(path)]
        steps_by_row: list[list[FeatureStep]] = [[] for _ in paths]
        for state, step in zip(states, self.observe(system, states), strict=True):
            steps_by_row[state.row].append(step)

        targets = system.target.tolist()
        for row, steps in enumerate(steps_by_row):
            # Step 0 is the target by definition, even where a tie could round the other way.
            steps[0].prediction = targets[row]
            _add_overlaps(steps)
            self.apply_properties(system, row, steps, first=steps[0])
        return steps_by_row

    def observe(self, system: Masking, states: Sequence[MaskedRow]) -> list[FeatureStep]:
        """A step for each of these states, not yet tested for the properties."""
        if not states:
            return []
        rows = [state.row for state in states]
        masks = np.stack([state.mask for state in states])
        sizes = np.count_nonzero(masks, axis=1).tolist()
        feature_shares = self.model.medium.shares(system.cut).numpy()[rows]
        kept_shares = np.einsum("ij,ij->i", feature_shares, masks[:, : system.cut.width]).tolist()
        n_features = system.cut.n_features.tolist()

        steps = []
        for (row, number, mask), size, kept_share in zip(states, sizes, kept_shares, strict=True):
            subject = system.subjects[row]
            step = FeatureStep(
                input_id=subject.input_id,
                step=number,
                label=subject.label,
                mask=mask[: n_features[row]],
                size=size,
                kept_share=kept_share,
            )
            steps.append(step)
        classify(steps, self._logits(system, states), system.target[rows].tolist())
        return steps

    def apply_properties(self, system: Masking, row: int, steps: Sequence[FeatureStep], first: FeatureStep) -> None:
        """Give steps of one row the properties' results, and first whatever else those need to see."""
        for wanted in self.properties:
            if isinstance(wanted, Robust | Stable | CustomProperty):
                for step in steps:
                    self._look_closer(system, row, step, wanted)
        apply_properties(self.properties, steps, first)

    def _logits(self, system: Masking, states: Sequence[MaskedRow]) -> Numbers:
        """The model is asked only for those that the explainer has not come across."""
        logits = [system.known_logits.get((state.row, state.mask.tobytes())) for state in states]
        unknown = [place for place, known in enumerate(logits) if known is None]
        for start in range(0, len(unknown), self.model.batch_size):
            places = unknown[start : start + self.model.batch_size]
            rows = torch.tensor([states[place].row for place in places])
            masks = torch.from_numpy(np.stack([states[place].mask for place in places]))
            computed = self.model.logits(system.cut[rows].support(masks))
            for place, state_logits in zip(places, computed.cpu().numpy(), strict=True):
                logits[place] = state_logits
        return np.array(logits)

    def _look_closer(
        self, system: Masking, row: int, step: FeatureStep, wanted: Robust | Stable | CustomProperty
    ) -> None:
        if step.prediction is None:
            return
        x = system.cut[row : row + 1].support(torch.from_numpy(step.mask)[None])
        if isinstance(wanted, Robust):
            stream = system.stream(row, "robust", step.mask)
            step.counterexample_class = counterexample(self.model, x, step.prediction, wanted, stream)
            step.robustness = NONE_FOUND if step.counterexample_class is None else REFUTED
        elif isinstance(wanted, Stable):
            step.stability = stability(self.model, system.only([row]), step.mask, wanted)
        else:
            step.input = self.model.medium.natural(system.subjects[row].decoded, x[0], step.mask)


def _add_overlaps(steps: Sequence[FeatureStep]) -> None:
    """Masks only shrink, so what a mask shares with an earlier one is all of it."""
    for step in steps:
        step.jaccard_first = jaccard(step.size, step.size, steps[0].size)
    for previous, step in pairwise(steps):
        step.jaccard_previous = jaccard(step.size, step.size, previous.size)


def trace_row(trace: Trace[Mask], steps: Sequence[FeatureStep]) -> FeatureTrace:
    """The row of a trace that is no error, from its observed steps."""
    row = judge(FeatureTrace, trace, steps)
    row.kept_share = steps[0].kept_share
    row.final_kept_share = steps[-1].kept_share
    row.n_features = len(steps[0].mask)
    return row
