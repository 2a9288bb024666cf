"""From a shard of images, or of prototypes, to its rows of `traces`, `steps` and `samples`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from fpray.core.work import Columns, Failure, InputRow, Record, Tables
from fpray.families.prototypes import graph
from fpray.families.prototypes.graph import INPUT, Graph, Hopping
from fpray.families.prototypes.model import PrototypeModel, Seen
from fpray.families.prototypes.settings import PrototypesJob
from fpray.inputs.image.decoding import to_png
from fpray.recursion.loop import Trace, recurse
from fpray.recursion.properties import Property, classified, test
from fpray.recursion.verdict import error_row, judge, record

COLUMNS: dict[str, Columns] = {
    "traces": {"final_prototype": int, "nearest": list[int], "nearest_distances": list[float]},
    "steps": {"distance": float},
    "samples": {"image": bytes},
    "prototypes": graph.COLUMNS,
}


@dataclass(frozen=True)
class Recorder:
    job: PrototypesJob
    graph: Graph
    decoded: Seen
    """What the model makes of each decoded prototype."""
    properties: Sequence[Property]

    def __call__(self, tables: Tables, row: InputRow, trace: Trace[int], start: Seen, index: int) -> None:
        """`start` has what the model makes of the trace's first state, at `index`."""
        path, distances = trace.path, start.distances[index]
        steps: list[Record] = [{"prototype": None if path[0] == INPUT else path[0], "prediction": None, "holds": None}]
        for previous, p in pairwise(path):
            distance = float(distances[p]) if previous == INPUT else self.graph.hop_distances[previous]
            steps.append(steps[0] | {"prototype": p, "distance": distance})
        if start.logits is not None and self.decoded.logits is not None:
            logits = torch.cat([start.logits[index, None], self.decoded.logits[path[1:]]]).numpy()
            seen = classified(logits, [int(logits[0].argmax())] * len(path), [row.columns.get("label")] * len(path))
            for k, step in enumerate(steps):
                step |= seen[k] | {"step": k, "logits": logits[k]}
            test(self.properties, steps)
        near, nearest = (values[: self.job.explainer.nearest].tolist() for values in distances.sort(stable=True))
        verdict = judge(trace, steps, unchanged_certifies=True)
        verdict |= {"final_prototype": path[-1], "nearest": nearest, "nearest_distances": near}
        if start.logits is None:
            verdict |= dict.fromkeys(("preserved", "certified", "first_violation"))
        record(tables, row.id, verdict, steps)


@dataclass
class FromInputs:
    model: PrototypeModel
    recorder: Recorder
    sampled: Collection[int]

    def __call__(self, rows: Sequence[InputRow]) -> Tables:
        tables: Tables = {"traces": [], "steps": [], "samples": []}
        usable, images = [], []
        for row in rows:
            if isinstance(image := self.model.medium.decode(row.input), Failure):
                tables["traces"].append(error_row(row.id, image.cause))
            else:
                usable.append(row)
                images.append(image)
        if not images:
            return tables

        seen = self.model.see(self.model.medium.normalized(torch.from_numpy(np.stack(images))))
        system = Hopping(self.recorder.graph.successors, seen.distances.argmin(1).tolist())
        traces = recurse(system, [INPUT] * len(images), self.recorder.job.max_steps)
        for i, (row, trace) in enumerate(zip(usable, traces, strict=True)):
            if not seen.finite[i]:
                tables["traces"].append(error_row(row.id, "its distances or its logits are not finite"))
                continue
            self.recorder(tables, row, trace, seen, i)
            if row.id in self.sampled:
                tables["samples"].append({"input_id": row.id, "image": to_png(images[i])})
        return tables


def from_prototypes(recorder: Recorder, rows: Sequence[InputRow]) -> Tables:
    tables: Tables = {"traces": [], "steps": []}
    traces = recurse(Hopping(recorder.graph.successors), [row.id for row in rows], recorder.job.max_steps)
    for row, trace in zip(rows, traces, strict=True):
        recorder(tables, row, trace, recorder.decoded, row.id)
    return tables
