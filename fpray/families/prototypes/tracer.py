"""From a shard of images, or of prototypes, to its rows of `traces`, `steps` and `samples`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from fpray.core.errors import JobError
from fpray.core.rows import Row
from fpray.core.work import Failure, InputRow
from fpray.families.prototypes.graph import INPUT, Hopping, PrototypeGraph
from fpray.families.prototypes.model import Encoded, PrototypeModel
from fpray.families.prototypes.rows import PrototypeStep, PrototypeTrace
from fpray.families.prototypes.settings import PrototypesJob
from fpray.inputs.image.decoding import to_png
from fpray.recursion.classes import classify
from fpray.recursion.judging import judge
from fpray.recursion.loop import Trace, recurse
from fpray.recursion.properties import Property, SamePrediction, apply_properties
from fpray.recursion.rows import SampleRow


@dataclass(frozen=True)
class PrototypeTracer:
    """One prototypes experiment. Only a trace that starts at an input needs the model, and only for its first hop."""

    job: PrototypesJob
    graph: PrototypeGraph
    decoded_prototypes: Encoded
    """What the model makes of each decoded prototype."""
    properties: Sequence[Property[PrototypeStep]]
    kept_ids: Collection[int]

    def __post_init__(self) -> None:
        if self.decoded_prototypes.logits is None and self.job.properties != (SamePrediction(),):
            raise JobError("properties: they have no effect on a model that gives no logits. Leave this key out.")

    def __call__(self, model: PrototypeModel, shard: Sequence[InputRow]) -> list[Row]:
        if self.job.explainer.start == "prototypes":
            return self._from_prototypes(shard)
        return self._from_inputs(model, shard)

    def _from_prototypes(self, shard: Sequence[InputRow]) -> list[Row]:
        traces = recurse(Hopping(self.graph.successors), [row.id for row in shard], self.job.max_steps)
        rows: list[Row] = []
        for row, trace in zip(shard, traces, strict=True):
            rows += self._describe(row, trace, self.decoded_prototypes, row.id)
        return rows

    def _from_inputs(self, model: PrototypeModel, shard: Sequence[InputRow]) -> list[Row]:
        rows: list[Row] = []
        usable = []
        images = []
        for row in shard:
            image = model.medium.decode(row.input)
            if isinstance(image, Failure):
                rows.append(PrototypeTrace.failed(row.id, image.cause))
            else:
                usable.append(row)
                images.append(image)
        if not images:
            return rows

        encoded = model.encode(model.medium.normalized(torch.from_numpy(np.stack(images))))
        system = Hopping(self.graph.successors, first_hops=encoded.distances.argmin(1).tolist())
        traces = recurse(system, [INPUT] * len(images), self.job.max_steps)
        for place, (row, trace) in enumerate(zip(usable, traces, strict=True)):
            if not encoded.finite[place]:
                rows.append(PrototypeTrace.failed(row.id, "its distances or its logits are not finite"))
                continue
            rows += self._describe(row, trace, encoded, place)
            if row.id in self.kept_ids:
                rows.append(SampleRow(input_id=row.id, image=to_png(images[place])))
        return rows

    def _describe(self, row: InputRow, trace: Trace[int], starts: Encoded, place: int) -> list[Row]:
        """The trace's row and its steps. What the model makes of its first state is at `place` in `starts`."""
        distances = starts.distances[place]
        label = row.columns.get("label")
        steps = [
            PrototypeStep(input_id=row.id, step=number, label=label, prototype=None if state == INPUT else state)
            for number, state in enumerate(trace.path)
        ]
        for step, (previous, state) in zip(steps[1:], pairwise(trace.path), strict=True):
            step.distance = float(distances[state]) if previous == INPUT else self.graph.hop_distances[previous]

        if starts.logits is not None and self.decoded_prototypes.logits is not None:
            logits = torch.cat([starts.logits[place, None], self.decoded_prototypes.logits[trace.path[1:]]]).numpy()
            classify(steps, logits, targets=[int(logits[0].argmax())] * len(steps))
            apply_properties(self.properties, steps, first=steps[0])

        judged = judge(PrototypeTrace, trace, steps, unchanged_certifies=True)
        if starts.logits is None:
            judged.withhold_verdict()
        by_distance = distances.sort(stable=True)
        judged.final_prototype = trace.path[-1]
        judged.nearest = by_distance.indices[: self.job.explainer.nearest].tolist()
        judged.nearest_distances = by_distance.values[: self.job.explainer.nearest].tolist()
        return [judged, *steps]
