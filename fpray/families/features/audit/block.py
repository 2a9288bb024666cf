"""The second stage of an audit: from a block of explained inputs to its rows of the audit's tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np
import torch
from torch import Tensor

from fpray.core.rows import Integers, Mask, Row
from fpray.core.seeds import derive
from fpray.core.work import InputRow
from fpray.families.features.audit import curves, pairs
from fpray.families.features.audit.layers import Layer
from fpray.families.features.audit.probes import Split, best_guesses
from fpray.families.features.audit.rows import EXPLANATIONS, BlockRow, GuessRow, PairRow, ProbeRow, ScaleRow, SlopeRow
from fpray.families.features.audit.settings import FEWEST, Audit
from fpray.families.features.audit.twins import audited_medium, twin_of
from fpray.families.features.tracer import FeatureTracer


class Point(NamedTuple):
    """An input or a twin, with what the run has stored of it."""

    input_id: int
    decoded: Any
    prediction: int
    masks: dict[str, Mask]
    """By the name of the explanation."""


class Witness(TypedDict):
    """The columns that name a pair."""

    input_id: int
    other_id: int
    twin: bool


@dataclass(frozen=True)
class Auditor:
    """Measures blocks. Each input's columns are its row of `sql/_explanations.sql`."""

    tracer: FeatureTracer
    audit: Audit
    layers: Sequence[Layer]
    block_size: int

    def __call__(self, shard: Sequence[InputRow]) -> list[Row]:
        inputs, twins = self._points(shard)
        number = shard[0].id // self.block_size
        summary = BlockRow(block=number, inputs=len(inputs), left_out=len(shard) - len(inputs), twins=len(twins))
        if len(inputs) < FEWEST:
            summary.refusal = f"only {len(inputs)} inputs can be used, and the audit needs {FEWEST}"
            return [summary]
        if len({point.prediction for point in inputs}) == 1:
            summary.refusal = "the model predicts one class for all inputs, so there is nothing to explain"
            return [summary]

        block = Block(self, number, inputs, twins)
        summary.pairs = len(block.pairs)
        return [summary, *block.measure(), *block.probe()]

    def _points(self, shard: Sequence[InputRow]) -> tuple[list[Point], list[Point]]:
        """The inputs and their twins, without errors, and without rows that lack a value: those have no distances."""
        inputs = []
        twins = []
        for row in shard:
            stored = row.columns
            if stored["prediction"] is None:
                continue
            decoded = self.tracer.model.medium.decode(row.input)
            if not np.isfinite(decoded).all():
                continue
            masks = {name: stored[f"{name}_mask"] for name in EXPLANATIONS}
            inputs.append(Point(stored["input_id"], decoded, stored["prediction"], masks))
            if stored["twin_prediction"] is not None:
                twin = twin_of(self.tracer, stored["input_id"], decoded)
                masks = {name: stored[f"twin_{name}_mask"] for name in EXPLANATIONS}
                twins.append(Point(stored["input_id"], twin.decoded, stored["twin_prediction"], masks))
        return inputs, twins


class Block:
    """Points that are compared with one another. The first `n_inputs` are inputs, and the rest are twins."""

    def __init__(self, auditor: Auditor, number: int, inputs: list[Point], twins: list[Point]) -> None:
        points = inputs + twins
        self.auditor = auditor
        self.number = number
        self.model = auditor.tracer.model
        self.seed = derive(auditor.tracer.job.seed, "block", number)
        self.n_inputs = len(inputs)
        self.ids = [point.input_id for point in points]
        self.classes = torch.tensor([point.prediction for point in points])
        # Without the rows of `baseline: contrast`. They follow from the class, and would give it away under any mask.
        self.cut = self.model.cut([point.decoded for point in points], auditor.tracer.cutting)
        self.masks = {name: _padded([point.masks[name] for point in points], self.cut.width) for name in EXPLANATIONS}
        # All curves are measured on the same pairs, so that the theorems can be held against them.
        self.pairs, self.random_pairs = pairs.distinct(self._candidate_pairs())

    def masked(self, masks: Tensor) -> Tensor:
        """The paper's g: what these masks leave of the first points, in pixel values or in columns' deviations."""
        return audited_medium(self.model).vectors(self.cut[: len(masks)].support(masks))

    def _candidate_pairs(self) -> list[pairs.Pairs]:
        """Random pairs, then twins, then neighbours in each explanation and each layer."""
        n_inputs = self.n_inputs
        place_of_input = {input_id: place for place, input_id in enumerate(self.ids[:n_inputs])}
        twins = [(place_of_input[self.ids[place]], place) for place in range(n_inputs, len(self.ids))]

        def neighbours(points: Tensor) -> pairs.Pairs:
            count = self.auditor.audit.neighbours
            return pairs.neighbours(points, self.classes[:n_inputs], count, derive(self.seed, "sketch"))

        return [
            pairs.at_random(n_inputs, derive(self.seed, "pairs")),
            np.array(twins, np.int64).reshape(-1, 2),
            *(neighbours(self.masked(masks[:n_inputs])) for masks in self.masks.values()),
            *(neighbours(layer.activations(self.model, self.cut.x[:n_inputs])) for layer in self.auditor.layers),
        ]

    def measure(self) -> Iterator[Row]:
        """The curves, scales and slopes of every layer."""
        x = self.cut.x
        explained = {name: self._distances(self.masked(masks)) for name, masks in self.masks.items()}
        if any(layer.directions for layer in self.auditor.layers):
            gradient = self._distances(self.model.gradients(x, self.classes.to(x.device)).flatten(1).cpu())

        for layer in self.auditor.layers:
            f = self._distances(layer.activations(self.model, x))
            jacobian = None
            if layer.directions:
                seed = derive(self.auditor.tracer.job.seed, "directions", layer.name)
                jacobian = self._distances(layer.jacobians(self.model, x, seed))
                yield from self._slope_rows(layer, gradient, f, jacobian)
            for explanation, g in explained.items():
                yield from (self._pair_row(explanation, layer, cell) for cell in curves.curves(g, f, jacobian))
                scale = curves.scales(g, f, self.random_pairs)
                yield ScaleRow(block=self.number, explanation=explanation, layer=layer.name, **scale._asdict())

    def _distances(self, points: Tensor) -> pairs.Distances:
        return pairs.distances(points, self.pairs)

    def _witness(self, pair: int) -> Witness:
        one, other = self.pairs[pair].tolist()
        return Witness(input_id=self.ids[one], other_id=self.ids[other], twin=other >= self.n_inputs)

    def _pair_row(self, explanation: str, layer: Layer, cell: curves.Cell) -> PairRow:
        return PairRow(
            block=self.number,
            explanation=explanation,
            layer=layer.name,
            curve=cell.curve,
            epsilon=cell.epsilon,
            epsilon1=cell.epsilon1,
            pairs=cell.pairs,
            distance=cell.distance,
            value=cell.value,
            **self._witness(cell.worst_pair),
        )

    def _slope_rows(
        self, layer: Layer, gradient: pairs.Distances, f: pairs.Distances, jacobian: pairs.Distances
    ) -> Iterator[SlopeRow]:
        same_class = (self.classes[self.pairs[:, 0]] == self.classes[self.pairs[:, 1]]).numpy()
        for steepest in curves.slopes(gradient, f, jacobian, same_class):
            yield SlopeRow(
                block=self.number,
                layer=layer.name,
                same_class=steepest.same_class,
                pairs=steepest.pairs,
                slope=steepest.slope,
                **self._witness(steepest.steepest_pair),
            )

    def probe(self) -> Iterator[Row]:
        """The probes and their guesses. Twins stay out: one in training would give its held-out input away."""
        live = self.cut.live()[: self.n_inputs]
        classes = self.classes[: self.n_inputs].numpy()
        split = Split.of(self.n_inputs, derive(self.seed, "split"))

        def best_probe(masks: Tensor) -> tuple[str, Integers]:
            return best_guesses(self.masked(masks).numpy(), classes, split, self.seed)

        on_whole_input = best_probe(live)
        if contrast := self.auditor.tracer.contrast:  # Chance picks among the features that the explainer had.
            contrasted = contrast.applied(self.cut, self.classes.to(self.cut.x.device), self.auditor.tracer.model)
            live = contrasted.live()[: self.n_inputs]
        for explanation in EXPLANATIONS:
            masks = self.masks[explanation][: self.n_inputs]
            chance = _as_many(masks, live, derive(self.seed, "random mask", explanation))
            probes = {
                "input": on_whole_input,
                "explanation": best_probe(masks),
                "remainder": best_probe(~masks),
                "random_mask": best_probe(chance),
            }
            n_trained = len(split.training)
            for shown, (name, _) in probes.items():
                yield ProbeRow(
                    block=self.number, explanation=explanation, shown=shown, probe=name, trained_on=n_trained
                )

            guesses = {shown: guessed for shown, (_, guessed) in probes.items()}
            for i, place in enumerate(split.held_out):
                yield GuessRow(
                    block=self.number,
                    explanation=explanation,
                    input_id=self.ids[place],
                    prediction=classes[place],
                    from_explanation=guesses["explanation"][i],
                    from_remainder=guesses["remainder"][i],
                    from_random_mask=guesses["random_mask"][i],
                    from_input=guesses["input"][i],
                )


def _padded(masks: Sequence[Mask], width: int) -> Tensor:
    return torch.from_numpy(np.stack([np.pad(mask, (0, width - len(mask))) for mask in masks]))


def _as_many(masks: Tensor, live: Tensor, seed: int) -> Tensor:
    """As many of each input's live features as its mask has, at random."""
    lots = torch.from_numpy(np.random.RandomState(seed).random(live.shape))
    ranks = lots.where(live, torch.inf).argsort(1).argsort(1)
    return ranks < masks.sum(1, keepdim=True)
