"""Definition 2.4: from a trace and what was observed along it, to its row in `traces`."""

from collections.abc import Sequence, Set
from typing import Any, TypeVar

from fpray.recursion.loop import Outcome, Trace
from fpray.recursion.rows import StepRow, TraceRow

TraceRowT = TypeVar("TraceRowT", bound=TraceRow)


def judge(
    row_type: type[TraceRowT], trace: Trace[Any], steps: Sequence[StepRow], *, unchanged_certifies: bool = False
) -> TraceRowT:
    """The trace's row, with the columns that all families share. `steps` must have been tested for the properties."""
    violations = [step.step for step in steps if not step.holds]
    preserved = not violations
    settled = trace.outcome == Outcome.FIXED_POINT or (trace.outcome == Outcome.UNCHANGED and unchanged_certifies)
    return row_type(
        input_id=steps[0].input_id,
        prediction=steps[0].prediction,
        final_prediction=steps[-1].prediction,
        outcome=trace.outcome.value,
        n_steps=trace.n_steps,
        period=trace.period,
        size=steps[0].size,
        final_size=steps[-1].size,
        preserved=preserved,
        certified=preserved and settled,
        first_violation=min(violations, default=None),
        diverged_step=trace.diverged_step,
    )


def jaccard(shared: int, size: int, other_size: int) -> float:
    """The overlap of two sets from their sizes. Two empty sets are equal."""
    union = size + other_size - shared
    return shared / union if union else 1.0


def set_overlap(members: Set[Any], others: Set[Any]) -> float:
    """The Jaccard index of two sets."""
    return jaccard(len(members & others), len(members), len(others))
