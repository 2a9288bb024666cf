"""A rule at each step, with what it gained and lost."""

from collections.abc import Iterator, Sequence

from fpray.core.work import Record
from fpray.families.pictures import Figure, Frame, Query, changes, class_name, film

QUERIES = {"rules": "The first rule and the last"}


def example(query: Query, experiment: Record, trace: Record, steps: Sequence[Record]) -> Iterator[Figure]:
    def frame(step: Record) -> Frame:
        name = class_name(experiment, step["prediction"])
        if not (k := step["step"]):
            return Frame([(step["text"], "")], name)
        before = steps[k - 1]["rule"] or step["rule"]
        measured = f"{name}\nprecision {step['rule_precision']:.3f}, coverage {step['coverage']:.2f}"
        return Frame(changes(before, step["rule"], " and "), measured)

    yield Figure("", film(trace, steps, frame))
