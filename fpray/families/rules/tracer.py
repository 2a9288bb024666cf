"""The recursion on rules, from a shard of a table's rows to `traces` and `steps`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fpray.core.global_seeds import seeded
from fpray.core.seeds import derive, input_seed
from fpray.core.work import Columns, Failure, InputRow, Record, Tables
from fpray.families.rules.anchors import Anchors
from fpray.families.rules.rule import Population, Rule, columns_of, from_words, in_words
from fpray.families.rules.settings import RulesJob
from fpray.inputs.table.columns import Values
from fpray.models.classifiers.classifier import Classifier
from fpray.recursion.loop import Outcome, System, Trace, recurse
from fpray.recursion.properties import Property, classified, test
from fpray.recursion.verdict import error_row, jaccard, judge, record

MEASURED: Columns = {"rule": str, "rule_precision": float, "table_precision": float, "coverage": float, "precise": bool}
COLUMNS: dict[str, Columns] = {
    "traces": {"features": list[str], "grew": bool, **{f"final_{name}": kind for name, kind in MEASURED.items()}},
    "steps": {**MEASURED, "text": str, "confidence": float},
}


class State(NamedTuple):
    row: Values
    rule: Rule | None = None
    """The explanation of the state before. With the input and its fill, it decides `row`."""


@dataclass(frozen=True)
class Ruled(System[State]):
    explain: Callable[[Values, int], Rule]
    population: Population
    originals: Sequence[Values]
    fills: Sequence[Values]
    seeds: Sequence[int]

    def step(self, rows: Sequence[int], states: Sequence[State]) -> list[State | Failure]:
        following: list[State | Failure] = []
        for i, state in zip(rows, states, strict=True):
            rule = self.explain(state.row, self.seeds[i])
            row = self.population.support(rule, self.originals[i], self.fills[i])
            following.append(Failure("no value of the data obeys the rule") if row is None else State(row, rule))
        return following

    def returned(self, path: Sequence[State], earlier: int) -> bool:
        return path[-1].rule == path[earlier].rule

    def empty(self, state: State) -> bool:
        return not state.rule


@dataclass
class Experiment:
    model: Classifier
    job: RulesJob
    population: Population
    properties: Sequence[Property]
    function: Any = None
    """The user's own explainer."""
    controlled: Collection[int] = ()

    def __post_init__(self) -> None:
        self.layout = self.model.medium.layout
        self.anchors = Anchors(self.predict, self.layout, self.population, self.job.explainer)

    @cached_property
    def classes(self) -> NDArray[np.int64]:
        return self.predict(self.population.rows)

    def logits(self, rows: Values) -> NDArray[Any]:
        return self.model.logits(torch.from_numpy(rows)[:, None].to(self.model.device, self.model.dtype)).cpu().numpy()

    def predict(self, rows: Values) -> NDArray[np.int64]:
        """-1, which is no class, where the logits are not finite."""
        logits = self.logits(rows)
        return np.where(np.isfinite(logits).all(1), logits.argmax(1), -1)

    def explain(self, row: Values, seed: int) -> Rule:
        """Why the row gets the class that it has now, which need not be the first."""
        target = int(self.predict(row[None])[0])
        if self.function is None:
            return self.anchors(row, target, seed)
        with seeded(seed):
            return from_words(self.function(self.layout.record(row), target), self.layout)

    def __call__(self, rows: Sequence[InputRow]) -> Tables:
        tables: Tables = {"traces": [], "steps": [], "controls": []}
        usable = []
        for row in rows:
            if isinstance(given := self.model.medium.decode(row.input), Failure) or self.predict(given[None])[0] < 0:
                cause = given.cause if isinstance(given, Failure) else "the model's logits are not finite"
                tables["traces"].append(error_row(row.id, cause))
            else:
                usable.append(row)
        seeds, originals = [input_seed(self.job.seed, row.id) for row in usable], [row.input for row in usable]
        system = Ruled(self.explain, self.population, originals, list(map(self._fill, seeds)), seeds)
        traces = recurse(system, list(map(State, originals)), self.job.max_steps)
        for row, seed, trace in zip(usable, seeds, traces, strict=True):
            if trace.error:
                tables["traces"].append(error_row(row.id, trace.error))
            else:
                record(tables, row.id, *self._judge(row, seed, trace))
            if self.job.controls and row.id in self.controlled and trace.outcome == Outcome.FIXED_POINT:
                stays = self.explain(trace.path[-1].row, derive(seed, "reseed")) == trace.path[-1].rule
                tables["controls"].append({"input_id": row.id, "control": "reseed", "control_met": stays})
        return tables

    def _fill(self, seed: int) -> Values:
        if self.job.explainer.fill == "typical":
            return self.layout.typical
        return self.population.rows[derive(seed, "fill") % len(self.population.rows)]

    def _judge(self, row: InputRow, seed: int, trace: Trace[State]) -> tuple[Record, list[Record]]:
        path, width = trace.path, len(self.layout.names)
        logits = self.logits(np.stack([state.row for state in path]))
        steps = classified(logits, [int(logits[0].argmax())] * len(path), [row.columns["label"]] * len(path))
        named = [set(range(width) if state.rule is None else columns_of(state.rule)) for state in path]
        for k, (step, state, own) in enumerate(zip(steps, path, named, strict=True)):
            step |= {"step": k, "logits": logits[k], "input": self.layout.record(state.row), "size": len(own)}
            step |= {"mask": [column in own for column in range(width)], "text": ", ".join(self._phrases(state.row))}
            if state.rule is not None:
                step |= self._measure(state.rule, path[k - 1].row, int(logits[k - 1].argmax()), seed)
                step["jaccard_first"] = _overlap(own, named[1])
                step["jaccard_previous"] = _overlap(own, named[k - 1]) if k > 1 else None
        test(self.properties, steps)
        closing = [set(columns_of(trace.closing.rule))] if trace.closing and trace.closing.rule else []
        grew = any(not later <= earlier for earlier, later in pairwise(named[1:] + closing))
        final = {f"final_{name}": steps[-1].get(name) for name in MEASURED}
        return judge(trace, steps) | final | {"features": self._phrases(row.input), "grew": grew}, steps

    def _measure(self, rule: Rule, row: Values, target: int, seed: int) -> Record:
        """On draws that the search never saw, since it favours a rule that was lucky on its own."""
        (share,) = self.anchors.precisions([rule], row, target, self.job.explainer.samples, derive(seed, "report"))
        real = self.classes[self.population.covered(rule)] == target
        found: Record = {"rule": in_words(rule, self.layout), "coverage": len(real) / len(self.classes)}
        found["table_precision"] = real.mean() if len(real) else None
        return found | {"rule_precision": share, "precise": bool(share >= self.job.explainer.precision)}

    def _phrases(self, row: Values) -> list[str]:
        return [self.layout.phrase(column, value) for column, value in enumerate(row)]


def _overlap(columns: set[int], others: set[int]) -> float:
    return jaccard(len(columns & others), len(columns), len(others))
