"""The same question, asked where the answer should be no. Each control gives one row for each input of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fpray.core.rows import Mask
from fpray.core.seeds import derive
from fpray.families.features.explainers.base import Explainer
from fpray.families.features.explainers.settings import Explaining
from fpray.families.features.observer import Observer, trace_row
from fpray.families.features.rows import FeatureStep, FeatureTrace
from fpray.families.features.system import Masking, overlap
from fpray.recursion.loop import Outcome, Trace, recurse
from fpray.recursion.properties import SamePrediction
from fpray.recursion.rows import ControlRow


@dataclass(frozen=True)
class RealTraces:
    """A batch's traces under the job's own explainer, none of them an error, and all that went into them."""

    observer: Observer
    system: Masking
    traces: Sequence[Trace[Mask]]
    steps: Sequence[Sequence[FeatureStep]]
    max_steps: int

    def only(self, rows: Sequence[int]) -> Self:
        """Those of some rows, which are numbered anew."""
        traces = [self.traces[row] for row in rows]
        steps = [self.steps[row] for row in rows]
        return replace(self, system=self.system.only(rows), traces=traces, steps=steps)

    def control_row(self, name: str, row: int, trace: FeatureTrace, last_mask: Mask | None) -> ControlRow:
        """What any control says of one row. A control that is an error has no last mask."""
        control = ControlRow(input_id=trace.input_id, control=name, trace=trace, trace_holds=self.steps[row][-1].holds)
        if last_mask is not None:
            control.control_overlap = overlap(last_mask, self.traces[row].path[-1])
        return control


def _recurse_again(
    real: RealTraces, name: str, system: Masking, starts: Sequence[Mask], observer: Observer
) -> list[tuple[ControlRow, FeatureTrace]]:
    """Another recursion on the same inputs. The job's own target judges it: only the way to the masks differs."""
    traces = recurse(system, starts, real.max_steps)
    observed = observer.observe_paths(real.system, [trace.path for trace in traces])
    rows = []
    for row, (trace, steps) in enumerate(zip(traces, observed, strict=True)):
        if trace.error:
            judged, last_mask = FeatureTrace.failed(steps[0].input_id, trace.error), None
        else:
            judged, last_mask = trace_row(trace, steps), trace.path[-1]
        rows.append((real.control_row(name, row, judged, last_mask), judged))
    return rows


def _predictions_only(observer: Observer) -> Observer:
    """For a control that doesn't ask about the job's properties, which can be costly."""
    return replace(observer, properties=[SamePrediction()])


def wrong_target(real: RealTraces) -> list[ControlRow]:
    """Aim the recursion at another class. Met if it ends at a fixed point that the model takes for that class."""
    system = real.system
    n_classes = real.observer.model.n_classes
    offsets = [1 + system.stream(row, "wrong target").randint(n_classes - 1) for row in range(len(real.traces))]
    targets = (system.target + system.target.new_tensor(offsets)) % n_classes
    starts = [trace.path[0] for trace in real.traces]
    aimed = system.aimed_at(targets)
    rows = _recurse_again(real, "wrong_target", aimed, starts, _predictions_only(real.observer))
    for (control, judged), target in zip(rows, targets.tolist(), strict=True):
        judged.withhold_verdict()
        control.control_target = target
        if not judged.error:
            control.control_met = judged.outcome == Outcome.FIXED_POINT and judged.final_prediction == target
    return [control for control, _ in rows]


def random_mask(real: RealTraces) -> list[ControlRow]:
    """Keep as many of the input's features as the trace ended with, at random. Met if the properties hold there."""
    paths = []
    for row, trace in enumerate(real.traces):
        first, last = trace.path[0], trace.path[-1]
        shuffled = real.system.stream(row, "random mask").permutation(np.flatnonzero(first))
        chance = np.zeros_like(first)
        chance[shuffled[: np.count_nonzero(last)]] = True
        paths.append([first, chance])

    controls = []
    for row, steps in enumerate(real.observer.observe_paths(real.system, paths)):
        judged = trace_row(Trace(paths[row]), steps)
        judged.withhold_verdict()
        judged.outcome = None  # It is one draw, and no recursion.
        control = real.control_row("random_mask", row, judged, paths[row][-1])
        control.control_met = steps[-1].holds
        controls.append(control)
    return controls


def reseed(real: RealTraces) -> list[ControlRow]:
    """Carry on from each fixed point under another seed. Met if nothing more is removed."""
    at_fixed_points = [row for row, trace in enumerate(real.traces) if trace.outcome == Outcome.FIXED_POINT]
    if not at_fixed_points:
        return []
    real = real.only(at_fixed_points)
    subjects = [subject._replace(seed=derive(subject.seed, "reseed")) for subject in real.system.subjects]
    starts = [trace.path[-1] for trace in real.traces]
    reseeded = replace(real.system, subjects=subjects)
    rows = _recurse_again(real, "reseed", reseeded, starts, _predictions_only(real.observer))
    for (control, judged), real_steps in zip(rows, real.steps, strict=True):
        judged.withhold_verdict()
        if judged.error:
            continue
        control.control_met = judged.n_steps == 0
        # The observer takes a first state for the input. This one is the fixed point, which can have another class.
        judged.prediction = real_steps[-1].prediction
        if judged.n_steps == 0:
            judged.final_prediction = judged.prediction
    return [control for control, _ in rows]


def random_weights(real: RealTraces, untrained_explainer: Explainer[Explaining]) -> list[ControlRow]:
    """Explain an untrained copy of the model. Met if the real one certifies that trace all the same."""
    starts = [trace.path[0] for trace in real.traces]
    untrained_system = replace(real.system, explainer=untrained_explainer)
    rows = _recurse_again(real, "random_weights", untrained_system, starts, real.observer)
    for control, judged in rows:
        control.control_met = judged.certified
    return [control for control, _ in rows]
