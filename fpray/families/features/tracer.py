"""From a shard of inputs to its rows of `traces`, `steps`, `controls`, `checks` and `samples`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from fpray.core.seeds import input_seed
from fpray.core.work import Columns, Failure, InputRow, Tables
from fpray.families.features import controls, theory
from fpray.families.features.controls import Traced, verdict
from fpray.families.features.explainers.base import Explainer, Given
from fpray.families.features.explainers.registry import build
from fpray.families.features.observer import Observer
from fpray.families.features.settings import FeaturesJob
from fpray.families.features.system import Masking
from fpray.inputs.cutting import Cutting
from fpray.models.classifiers.classifier import Classifier
from fpray.recursion.loop import Outcome, recurse
from fpray.recursion.properties import Property
from fpray.recursion.verdict import CHECKS, error_row, record

COLUMNS: dict[str, Columns] = {
    "traces": {"kept_share": float, "final_kept_share": float, "n_features": int, "segments": list[int]},
    "steps": {"confidence": float, "kept_share": float},
    "checks": CHECKS,
}


@dataclass
class Experiment:
    model: Classifier
    job: FeaturesJob
    cutting: Cutting
    properties: Sequence[Property]
    backgrounds: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    """Decoded samples of the data, by the size that an explainer asked for."""
    functions: Mapping[str, Any] = field(default_factory=dict)
    """The user's own explainers, by their source."""
    sampled: Collection[int] = ()
    controlled: Collection[int] = ()

    def __post_init__(self) -> None:
        self.explainer = self._explainer(self.model)
        self.observer = Observer(self.model, self.properties)

    def _explainer(self, model: Classifier) -> Explainer:
        backgrounds = {size: model.cut(inputs, self.cutting).x for size, inputs in self.backgrounds.items()}
        return build(model, self.job.explainer, Given(backgrounds, self.functions))

    @cached_property
    def blind(self) -> Explainer:
        return self._explainer(controls.untrained(self.model, self.job.seed))

    def __call__(self, rows: Sequence[InputRow]) -> Tables:
        tables: Tables = defaultdict(list)
        for ids, system in self.systems(rows, tables):
            self.trace(ids, system, tables)
        return tables

    def systems(self, rows: Sequence[InputRow], tables: Tables) -> Iterator[tuple[list[int], Masking]]:
        """The rows that can be traced, in batches of one shape. The others become error rows."""
        groups = defaultdict(list)
        for row in rows:
            if isinstance(given := self.model.medium.decode(row.input), Failure):
                tables["traces"].append(error_row(row.id, given.cause))
            else:
                groups[self.model.medium.batch_key(given)].append((row.id, given, row.columns.get("label")))
        for ids, inputs, labels in (zip(*group, strict=True) for group in groups.values()):
            cut, seeds = self.model.cut(inputs, self.cutting), [input_seed(self.job.seed, i) for i in ids]
            logits = self.model.logits(cut.x)
            finite = logits.isfinite().all(1).tolist()
            tables["traces"] += [
                error_row(i, "the model's logits are not finite") for i, ok in zip(ids, finite, strict=True) if not ok
            ]
            if usable := [row for row, ok in enumerate(finite) if ok]:
                system = Masking(self.explainer, cut, logits.argmax(1), seeds, inputs, labels)
                yield [ids[row] for row in usable], system if all(finite) else system.of(usable)

    def trace(self, ids: Sequence[int], system: Masking, tables: Tables) -> None:
        traces = recurse(system, list(system.cut.live().numpy()), self.job.max_steps)
        observed = self.observer.paths(system, [trace.path for trace in traces])
        for row, (input_id, trace, steps) in enumerate(zip(ids, traces, observed, strict=True)):
            if trace.error:
                tables["traces"].append(error_row(input_id, trace.error))
                continue
            found = verdict(trace, steps)
            medium = self.model.medium
            found |= medium.describe(system.inputs[row], self.cutting, system.cut.segments[row])._asdict()
            for step in steps:
                step["text"] = medium.what_is_left(system.inputs[row], step["mask"])
            record(tables, input_id, found, steps)
            if input_id in self.sampled and medium.pictured:
                tables["samples"].append(
                    {"input_id": input_id} | medium.snapshot(system.cut.x[row], system.cut.baseline[row])._asdict()
                )

        def some(rows: list[int]) -> Traced:
            own = [traces[row] for row in rows], [observed[row] for row in rows]
            return Traced(self.observer, system.of(rows), *own, self.job.max_steps)

        chosen = [row for row, i in enumerate(ids) if i in self.controlled and not traces[row].error]
        for name in self.job.controls:
            rows = [row for row in chosen if name != "reseed" or traces[row].outcome == Outcome.FIXED_POINT]
            control = partial(controls.random_weights, blind=self.blind) if name == "random_weights" else CONTROLS[name]
            for row, found in zip(rows, control(some(rows)) if rows else (), strict=True):
                beside = {"input_id": ids[row], "control": name, "trace_holds": observed[row][-1]["holds"]}
                tables["controls"].append(beside | found)
        for row in chosen if self.job.checks else ():
            results = (theory.BY_NAME[name](some([row]), 0) for name in self.job.checks)
            tables["checks"].append({"input_id": ids[row]} | {k: v for found in results for k, v in found.items()})


CONTROLS = {"wrong_target": controls.wrong_target, "random_mask": controls.random_mask, "reseed": controls.reseed}
