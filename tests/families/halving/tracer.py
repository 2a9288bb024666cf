"""From a shard of numbers to its rows."""

from fpray.families.halving.rows import HalvingStep, HalvingTrace

from fpray.recursion.judging import judge
from fpray.recursion.loop import System, recurse
from fpray.recursion.properties import SamePrediction, apply_properties

PROPERTIES = [SamePrediction()]


class Halving(System[int]):
    def step(self, rows, states):
        return [number if number % 2 else number // 2 for number in states]


def trace_shard(job, shard):
    traces = recurse(Halving(), [int(row.input) for row in shard], job.max_steps)
    rows = []
    for row, trace in zip(shard, traces, strict=True):
        steps = [
            HalvingStep(input_id=row.id, step=step, number=number, prediction=int(number > job.bar))
            for step, number in enumerate(trace.path)
        ]
        apply_properties(PROPERTIES, steps, first=steps[0])
        judged = judge(HalvingTrace, trace, steps)
        judged.odd_part = trace.path[-1]
        rows += [judged, *steps]
    return rows
