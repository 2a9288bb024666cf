"""Definition 2.4: from a trace and what was observed along it, to its rows in `traces` and `steps`."""

from collections.abc import Sequence
from typing import Any

from fpray.core.work import Columns, Record, Tables
from fpray.recursion.loop import Outcome, Trace

TRACES: Columns = {
    "experiment": str,
    "input_id": int,
    "label": int,
    "prediction": int,
    "final_prediction": int,
    "outcome": str,
    "n_steps": int,
    "period": int,
    "size": int,
    "final_size": int,
    "preserved": bool,
    "certified": bool,
    "first_violation": int,
    "diverged_step": int,
    "error": str,
}
CONTROLS: Columns = {
    "control": str,
    "control_met": bool,
    "control_target": int,
    "control_overlap": float,
    "trace_holds": bool,
}
"""What `controls` has beyond the columns of `traces`."""
CHECKS: Columns = {
    **dict.fromkeys(("nested_pairs", "monotone_pairs", "removable", "first_removable"), int),
    "minimal": bool,
}
STEPS: Columns = {
    "experiment": str,
    "input_id": int,
    "step": int,
    "prediction": int,
    "holds": bool,
    "size": int,
    "jaccard_previous": float,
    "jaccard_first": float,
    "mask": list[bool],
    "prototype": int,
    "norm": float,
    "kl": float,
    "latents": list[int],
}


def judge(trace: Trace[Any], steps: Sequence[Record], *, unchanged_certifies: bool = False) -> Record:
    """The trace's row. `steps` has a record for each state, with `prediction`, `holds` and any `size`."""
    first, final = steps[0], steps[-1]
    first_violation = next((k for k, step in enumerate(steps) if not step["holds"]), None)
    settled = trace.outcome == Outcome.FIXED_POINT or (trace.outcome == Outcome.UNCHANGED and unchanged_certifies)
    return {
        "prediction": first["prediction"],
        "final_prediction": final["prediction"],
        "outcome": trace.outcome.value,
        "n_steps": trace.n_steps,
        "period": trace.period,
        "size": first.get("size"),
        "final_size": final.get("size"),
        "preserved": first_violation is None,
        "certified": first_violation is None and settled,
        "first_violation": first_violation,
        "diverged_step": trace.diverged_step,
    }


def record(tables: Tables, input_id: int, verdict: Record, steps: Sequence[Record]) -> None:
    tables["traces"].append({"input_id": input_id, **verdict})
    tables["steps"].extend({"input_id": input_id, "step": k, **step} for k, step in enumerate(steps))


def error_row(input_id: int, cause: str | None) -> Record:
    """An input without a result: no steps, and NULL for all but the cause."""
    return {"input_id": input_id, "outcome": Outcome.ERROR.value, "error": cause}


def jaccard(shared: int, size: int, other_size: int) -> float:
    """The overlap of two sets from their sizes. Two empty sets are equal."""
    union = size + other_size - shared
    return shared / union if union else 1.0
