"""From a block of explained inputs to its rows of the audit's tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fpray.core.seeds import derive
from fpray.core.work import InputRow, Record, Tables
from fpray.families.features.audit import curves, pairs
from fpray.families.features.audit.layers import Layer
from fpray.families.features.audit.probes import Split, best_guesses
from fpray.families.features.audit.rows import EXPLANATIONS
from fpray.families.features.audit.settings import FEWEST, Audit
from fpray.families.features.audit.twins import twin_of
from fpray.families.features.tracer import Experiment
from fpray.inputs.cut import Cut


class Point(NamedTuple):
    """An input or a twin, decoded, with what the run has stored of it."""

    input_id: int
    given: Any
    prediction: int
    masks: dict[str, Any]

    @classmethod
    def of(cls, stored: Record, given: Any, prefix: str = "") -> "Point":
        masks = {name: stored[f"{prefix}{name}_mask"] for name in EXPLANATIONS}
        return cls(stored["input_id"], given, stored[f"{prefix}prediction"], masks)


@dataclass(frozen=True)
class Auditor:
    traced: Experiment
    audit: Audit
    layers: Sequence[Layer]
    block_size: int

    def __call__(self, rows: Sequence[InputRow]) -> Tables:
        inputs, twins = self._points(rows)
        number, tables = rows[0].id // self.block_size, defaultdict[str, list[Record]](list)
        found: Record = {"inputs": len(inputs), "left_out": len(rows) - len(inputs), "twins": len(twins)}
        if len(inputs) < FEWEST:
            found["refusal"] = f"only {len(inputs)} inputs can be used, and the audit needs {FEWEST}"
        elif len({point.prediction for point in inputs}) == 1:
            found["refusal"] = "the model predicts one class for all inputs, so there is nothing to explain"
        else:
            block = Block(self, inputs, twins, derive(self.traced.job.seed, "block", number))
            found["pairs"] = block.measure(tables)
            block.probe(tables)
        tables["audit_blocks"].append(found)
        return {name: [record | {"block": number} for record in records] for name, records in tables.items()}

    def _points(self, rows: Sequence[InputRow]) -> tuple[list[Point], list[Point]]:
        """Without the errors, and without a table's rows that lack a value: they have no distances."""
        inputs, twins = [], []
        for row in (row for row in rows if row.columns["prediction"] is not None):
            if np.isfinite(given := self.traced.model.medium.decode(row.input)).all():
                inputs.append(Point.of(row.columns, given))
                if row.columns["twin_prediction"] is not None:
                    twin, _ = twin_of(self.traced, row.columns["input_id"], given)
                    twins.append(Point.of(row.columns, twin, "twin_"))
        return inputs, twins


class Block:
    """Its first `count` points are inputs, and the rest are twins."""

    def __init__(self, auditor: Auditor, inputs: list[Point], twins: list[Point], seed: int) -> None:
        self.auditor, self.model, self.seed = auditor, auditor.traced.model, seed
        self.count, points = len(inputs), inputs + twins
        self.ids = [point.input_id for point in points]
        self.classes = torch.tensor([point.prediction for point in points])
        self.cut = self.model.cut([point.given for point in points], auditor.traced.cutting)
        self.masks = {name: _padded([point.masks[name] for point in points], self.cut) for name in EXPLANATIONS}

    def masked(self, masks: Tensor) -> Tensor:
        """The paper's g: what these masks leave of the first points, in pixel values or in columns' deviations."""
        x = self.cut[: len(masks)].support(masks)
        return self.model.medium.vectors(x)

    def measure(self, tables: Tables) -> int:
        """Add the curves. All are measured on the same pairs, so that the theorems can be held against them."""
        model, x = self.model, self.cut.x
        chosen, random = pairs.distinct(self._candidates())
        same_class = (self.classes[chosen[:, 0]] == self.classes[chosen[:, 1]]).numpy()

        def witness(pair: int) -> Record:
            one, other = chosen[pair].tolist()
            return {"input_id": self.ids[one], "other_id": self.ids[other], "twin": other >= self.count}

        explained = {name: pairs.distances(self.masked(masks), chosen) for name, masks in self.masks.items()}
        if any(layer.directions for layer in self.auditor.layers):
            gradient = pairs.distances(model.gradients(x, self.classes.to(x.device)).flatten(1).cpu(), chosen)
        for layer in self.auditor.layers:
            f, jacobian = pairs.distances(layer.activations(model, x), chosen), None
            if layer.directions:
                seed = derive(self.auditor.traced.job.seed, "directions", layer.name)
                jacobian = pairs.distances(layer.jacobians(model, x, seed), chosen)
                slopes = curves.slopes(gradient, f, jacobian, same_class, witness)
                tables["audit_slopes"] += [{"layer": layer.name} | row for row in slopes]
            for name, g in explained.items():
                key = {"explanation": name, "layer": layer.name}
                tables["audit_pairs"] += [key | row for row in curves.curves(g, f, jacobian, witness)]
                tables["audit_scales"].append(key | curves.scales(g, f, random))
        return len(chosen)

    def _candidates(self) -> list[pairs.Pairs]:
        """Random pairs, then twins, then neighbours in each explanation and each layer."""
        count, rows = self.count, {input_id: row for row, input_id in enumerate(self.ids[: self.count])}
        twins = np.array([(rows[i], row) for row, i in enumerate(self.ids[count:], count)], np.int64).reshape(-1, 2)

        def near(points: Tensor) -> pairs.Pairs:
            neighbours = self.auditor.audit.neighbours
            return pairs.neighbours(points, self.classes[:count], neighbours, derive(self.seed, "sketch"))

        return [
            pairs.at_random(count, derive(self.seed, "pairs")),
            twins,
            *(near(self.masked(masks[:count])) for masks in self.masks.values()),
            *(near(layer.activations(self.model, self.cut.x[:count])) for layer in self.auditor.layers),
        ]

    def probe(self, tables: Tables) -> None:
        """Add the probes' guesses. Twins stay out: one in training would give its held-out input away."""
        live, classes = self.cut.live()[: self.count], self.classes[: self.count].numpy()
        split = Split.of(self.count, derive(self.seed, "split"))

        def shown(masks: Tensor) -> tuple[str, Any]:
            return best_guesses(self.masked(masks).numpy(), classes, split, self.seed)

        shared = {"input": shown(live)}
        for name, masks in self.masks.items():
            masks = masks[: self.count]
            chance = _as_many(masks, live, derive(self.seed, "random mask", name))
            found = shared | {"explanation": shown(masks), "remainder": shown(~masks), "random_mask": shown(chance)}
            for title, (probe, _) in found.items():
                trained = {"shown": title, "probe": probe, "trained_on": len(split.training)}
                tables["audit_probes"].append({"explanation": name} | trained)
            for place, row in enumerate(split.held_out):
                truth = {"explanation": name, "input_id": self.ids[row], "prediction": classes[row]}
                tables["audit_guesses"].append(truth | {f"from_{t}": made[place] for t, (_, made) in found.items()})


def _padded(masks: Sequence[Any], cut: Cut) -> Tensor:
    return torch.from_numpy(np.stack([np.pad(mask, (0, cut.width - len(mask))) for mask in masks]))


def _as_many(masks: Tensor, live: Tensor, seed: int) -> Tensor:
    """As many of each input's live features as its mask has, at random."""
    lots = torch.from_numpy(np.random.RandomState(seed).random(live.shape)).where(live, torch.inf)
    return lots.argsort(1).argsort(1) < masks.sum(1, keepdim=True)
