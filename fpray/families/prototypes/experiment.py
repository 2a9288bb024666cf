"""From a shard of images, or of prototypes, to its rows of `traces`, `steps` and `samples`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fpray.data.images import decode, to_png
from fpray.families.prototypes import graph
from fpray.families.prototypes.graph import INPUT, Graph, Hopping
from fpray.families.prototypes.model import PrototypeModel
from fpray.families.prototypes.settings import PrototypesJob
from fpray.recursion.loop import Trace, recurse
from fpray.recursion.verdict import error_row, judge, record
from fpray.work import Columns, Failure, Record, Row, Tables

COLUMNS: dict[str, Columns] = {
    "traces": {"final_prototype": int, "nearest": list[int], "nearest_distances": list[float]},
    "steps": {"distance": float},
    "samples": {"image": bytes},
    "prototypes": graph.COLUMNS,
}


@dataclass
class FromInputs:
    model: PrototypeModel
    job: PrototypesJob
    graph: Graph
    sampled: Collection[int]

    def __call__(self, rows: Sequence[Row]) -> Tables:
        tables: Tables = {"traces": [], "steps": [], "samples": []}
        decoded = {row.id: decode(row.input, self.model.inputs.shape, self.model.inputs.fit) for row in rows}
        images = {i: image for i, image in decoded.items() if not isinstance(image, Failure)}
        tables["traces"] += [error_row(i, image.cause) for i, image in decoded.items() if isinstance(image, Failure)]
        if not images:
            return tables

        seen = self.model.see(self.model.inputs.normalized(torch.from_numpy(np.stack(list(images.values())))))
        system = Hopping(self.graph.successors, seen.distances.argmin(1).tolist())
        traces = recurse(system, [INPUT] * len(images), self.job.max_steps)
        for row, (input_id, trace) in enumerate(zip(images, traces, strict=True)):
            if not seen.finite[row]:
                tables["traces"].append(error_row(input_id, "its distances or its logits are not finite"))
                continue
            _record(tables, input_id, trace, seen.predictions[row], seen.distances[row], self.graph, self.job)
            if input_id in self.sampled:
                tables["samples"].append({"input_id": input_id, "image": to_png(images[input_id])})
        return tables


@dataclass
class FromPrototypes:
    job: PrototypesJob
    graph: Graph
    round_trip: Tensor

    def __call__(self, rows: Sequence[Row]) -> Tables:
        tables: Tables = {"traces": [], "steps": []}
        for trace in recurse(Hopping(self.graph.successors), [row.id for row in rows], self.job.max_steps):
            p = trace.path[0]
            _record(tables, p, trace, self.graph.classes[p], self.round_trip[p], self.graph, self.job)
        return tables


def _record(
    tables: Tables,
    input_id: int,
    trace: Trace[int],
    first: int | None,
    distances: Tensor,
    graph: Graph,
    job: PrototypesJob,
) -> None:
    """`first` is the start's class, and `distances` lead from the start to every prototype."""
    path, (near, nearest) = trace.path, distances.sort(stable=True)
    steps: list[Record] = [{"prototype": None if path[0] == INPUT else path[0], "prediction": first}]
    for previous, p in pairwise(path):
        distance = float(distances[p]) if previous == INPUT else graph.hop_distances[previous]
        steps.append({"prototype": p, "prediction": graph.classes[p], "distance": distance})
    for step in steps:
        step["holds"] = None if first is None else step["prediction"] == first
    verdict = judge(trace, steps, unchanged_certifies=True) | {
        "final_prototype": path[-1],
        "nearest": nearest[: job.explainer.nearest].tolist(),
        "nearest_distances": near[: job.explainer.nearest].tolist(),
    }
    if first is None:
        verdict |= dict.fromkeys(("preserved", "certified", "first_violation"))
    record(tables, input_id, verdict, steps)
