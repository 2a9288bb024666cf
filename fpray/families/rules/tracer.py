"""From a shard of a table's rows to its rows of `traces`, `steps` and `controls`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fpray.core.global_seeds import seeded
from fpray.core.rows import Integers, Numbers, Row
from fpray.core.seeds import derive, input_seed
from fpray.core.work import Failure, InputRow, Record
from fpray.families.rules.anchors import Anchors
from fpray.families.rules.rows import RuleStep, RuleTrace
from fpray.families.rules.rule import Population, Rule, columns_of, from_words, in_words
from fpray.families.rules.settings import RulesJob
from fpray.families.rules.system import Filling, RuledRow, Start
from fpray.inputs.table.columns import Values
from fpray.inputs.table.medium import TableMedium
from fpray.models.classifiers.classifier import Classifier
from fpray.recursion.classes import NOT_FINITE, classify
from fpray.recursion.judging import judge, set_overlap
from fpray.recursion.loop import Outcome, Trace, recurse
from fpray.recursion.properties import Property, apply_properties
from fpray.recursion.rows import ControlRow

NO_CLASS = -1


@dataclass
class RuleTracer:
    """One rules experiment, set up on a worker's model."""

    model: Classifier
    job: RulesJob
    population: Population
    properties: Sequence[Property[RuleStep]]
    function: Callable[[Record, int], Any] | None = None
    """The user's own explainer."""
    controlled_ids: Collection[int] = ()

    def __post_init__(self) -> None:
        assert isinstance(self.model.medium, TableMedium)
        self.medium = self.model.medium
        self.layout = self.medium.layout
        self.anchors = Anchors(self.predict, self.layout, self.population, self.job.explainer)

    @cached_property
    def population_classes(self) -> Integers:
        return self.predict(self.population.rows)

    def logits(self, rows: Values) -> Numbers:
        """The model's logits for an array of (rows, columns)."""
        return self.model.logits(self.medium.batch(rows, self.model.device, self.model.dtype)).cpu().numpy()

    def predict(self, rows: Values) -> Integers:
        """Each row's class, or `NO_CLASS` where its logits are not finite."""
        logits = self.logits(rows)
        return np.where(np.isfinite(logits).all(1), logits.argmax(1), NO_CLASS)

    def explain(self, values: Values, seed: int) -> Rule:
        """Why the row gets the class that it has now, which need not be the first."""
        target = int(self.predict(values[None])[0])
        if self.function is None:
            return self.anchors(values, target, seed)
        with seeded(seed):
            return from_words(self.function(self.layout.record(values), target), self.layout)

    def __call__(self, shard: Sequence[InputRow]) -> list[Row]:
        rows: list[Row] = []
        usable = []
        for row in shard:
            if cause := self._why_unusable(row.input):
                rows.append(RuleTrace.failed(row.id, cause))
            else:
                usable.append(row)

        starts = [self._start(row) for row in usable]
        system = Filling(self.explain, self.population, starts)
        traces = recurse(system, [RuledRow(start.original) for start in starts], self.job.max_steps)
        for row, start, trace in zip(usable, starts, traces, strict=True):
            if trace.error:
                rows.append(RuleTrace.failed(row.id, trace.error))
                continue
            steps = self._steps(row, start.seed, trace.path)
            rows += [self._trace_row(trace, steps), *steps]
            if self.job.controls and row.id in self.controlled_ids and trace.outcome == Outcome.FIXED_POINT:
                rows.append(self._reseed(row.id, start.seed, trace.path[-1]))
        return rows

    def _why_unusable(self, stored: Values) -> str | None:
        decoded = self.medium.decode(stored)
        if isinstance(decoded, Failure):
            return decoded.cause
        if self.predict(decoded[None])[0] == NO_CLASS:
            return NOT_FINITE
        return None

    def _start(self, row: InputRow) -> Start:
        seed = input_seed(self.job.seed, row.id)
        if self.job.explainer.fill == "typical":
            return Start(row.input, self.layout.typical, seed)
        drawn = derive(seed, "fill") % len(self.population.rows)
        return Start(row.input, self.population.rows[drawn], seed)

    def _reseed(self, input_id: int, seed: int, fixed_point: RuledRow) -> ControlRow:
        """Met if the fixed point's rule comes back under another seed."""
        rule = self.explain(fixed_point.values, derive(seed, "reseed"))
        return ControlRow(input_id=input_id, control="reseed", control_met=rule == fixed_point.rule)

    def _steps(self, row: InputRow, seed: int, path: Sequence[RuledRow]) -> list[RuleStep]:
        all_columns = range(len(self.layout.names))
        named = [set(all_columns if state.rule is None else columns_of(state.rule)) for state in path]
        steps = [
            RuleStep(
                input_id=row.id,
                step=number,
                label=row.columns["label"],
                size=len(named[number]),
                mask=[column in named[number] for column in all_columns],
                text=", ".join(self.layout.phrases(state.values)),
                input=self.layout.record(state.values),
            )
            for number, state in enumerate(path)
        ]
        logits = self.logits(np.stack([state.values for state in path]))
        classes = logits.argmax(1).tolist()
        classify(steps, logits, targets=[classes[0]] * len(path))

        for number, (explained, state) in enumerate(pairwise(path), 1):
            assert state.rule is not None
            step = steps[number]
            self._measure(step, state.rule, explained.values, classes[number - 1], seed)
            step.jaccard_first = set_overlap(named[number], named[1])
            if number > 1:
                step.jaccard_previous = set_overlap(named[number], named[number - 1])
        apply_properties(self.properties, steps, first=steps[0])
        return steps

    def _measure(self, step: RuleStep, rule: Rule, explained: Values, target: int, seed: int) -> None:
        """On draws that the search never saw, since it favours a rule that was lucky on its own."""
        settings = self.job.explainer
        (precision,) = self.anchors.precisions([rule], explained, target, settings.samples, derive(seed, "report"))
        covered_classes = self.population_classes[self.population.covered(rule)]
        step.rule = in_words(rule, self.layout)
        step.rule_precision = precision
        step.precise = bool(precision >= settings.precision)
        step.coverage = len(covered_classes) / len(self.population_classes)
        if len(covered_classes):
            step.table_precision = np.count_nonzero(covered_classes == target) / len(covered_classes)

    def _trace_row(self, trace: Trace[RuledRow], steps: Sequence[RuleStep]) -> RuleTrace:
        states = trace.path if trace.closing is None else [*trace.path, trace.closing]
        named = [set(columns_of(state.rule)) for state in states if state.rule is not None]
        final = steps[-1]
        row = judge(RuleTrace, trace, steps)
        row.features = self.layout.phrases(trace.path[0].values)
        row.grew = any(later - earlier for earlier, later in pairwise(named))
        row.final_rule = final.rule
        row.final_rule_precision = final.rule_precision
        row.final_table_precision = final.table_precision
        row.final_coverage = final.coverage
        row.final_precise = final.precise
        return row
