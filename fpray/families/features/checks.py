"""What Theorems 1 and 2 assume and claim, tried on the job's own explainer."""

import math
from collections.abc import Collection

import numpy as np

from fpray.core.work import Failure
from fpray.families.features.controls import RealTraces
from fpray.families.features.observer import MaskedRow
from fpray.families.features.rows import CheckRow
from fpray.families.features.settings import CheckName

MASKS_AT_ONCE = 256


def run_checks(real: RealTraces, names: Collection[CheckName]) -> CheckRow:
    """The row of `checks` for a batch of one input."""
    row = CheckRow(input_id=real.system.subjects[0].input_id)
    if "monotone" in names:
        are_monotone = _monotone_pairs(real)
        row.nested_pairs = len(are_monotone)
        row.monotone_pairs = are_monotone.count(True)
    if "minimal" in names and _can_be_minimal(real):
        removable = _removable_features(real)
        row.minimal = not removable
        row.removable = len(removable)
        row.first_removable = min(removable, default=None)
    return row


def _monotone_pairs(real: RealTraces) -> list[bool]:
    """Does A ⊆ B give ε(A) ⊆ ε(B)? B is each state of the trace, and A is B less a random part, of up to a half.

    Two states of one trace would not do as the pair: they pass by construction.
    """
    trace = real.traces[0]
    stream = real.system.stream(0, "monotone")
    explanations = trace.path[1:] if trace.closing is None else [*trace.path[1:], trace.closing]
    subsets = []
    bounds = []
    for mask, explanation in zip(trace.path, explanations, strict=False):
        features = np.flatnonzero(mask)
        if len(features) < 2:
            continue
        shuffled = stream.permutation(features)
        n_dropped = 1 + stream.randint(len(features) // 2)
        subset = mask.copy()
        subset[shuffled[:n_dropped]] = False
        subsets.append(subset)
        bounds.append(explanation)

    are_monotone = []
    for explained, bound in zip(real.system.step([0] * len(subsets), subsets), bounds, strict=True):
        if not isinstance(explained, Failure):
            are_monotone.append(not (explained & ~bound).any())
    return are_monotone


def _can_be_minimal(real: RealTraces) -> bool:
    """It is asked only of a trace that has settled with something left, and with the properties true."""
    last_step = real.steps[0][-1]
    return real.traces[0].period == 1 and bool(last_step.holds) and last_step.size > 0


def _removable_features(real: RealTraces) -> list[int]:
    """The features of the fixed point that can go, each on its own, with the properties still true."""
    mask = real.traces[0].path[-1]
    steps = real.steps[0]
    features = np.flatnonzero(mask)
    removable = []
    for tried in np.array_split(features, math.ceil(len(features) / MASKS_AT_ONCE)):
        states = [MaskedRow(0, len(steps), mask & (np.arange(len(mask)) != feature)) for feature in tried]
        observed = real.observer.observe(real.system, states)
        real.observer.apply_properties(real.system, 0, observed, first=steps[0])
        removable += [int(feature) for feature, step in zip(tried, observed, strict=True) if step.holds]
    return removable
