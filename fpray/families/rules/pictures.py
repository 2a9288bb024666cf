"""A rule at each step, with what it gained and lost."""

from collections.abc import Iterator, Sequence

from fpray.core.work import Record
from fpray.families.pictures import Figure, Frame, Pictures, Queries, StoredTrace
from fpray.families.picturing import changes, class_name, film


def example(queries: Queries, stored: StoredTrace) -> Iterator[Figure]:
    """The input, and then each rule against the one before it."""

    def draw(step: Record) -> Frame:
        predicted = class_name(stored.experiment, step["prediction"])
        if step["step"] == 0:
            return Frame([(step["text"], "")], predicted)
        previous_rule = stored.steps[step["step"] - 1]["rule"] or step["rule"]
        caption = f"{predicted}\nprecision {step['rule_precision']:.3f}, coverage {step['coverage']:.2f}"
        return Frame(changes(previous_rule, step["rule"], " and "), caption)

    yield Figure("", film(stored, draw))


def overview(queries: Queries, experiments: Sequence[Record]) -> Iterator[Figure]:
    """The family's named query."""
    yield queries.named("rules", "The first rule and the last")


PICTURES = Pictures(example=example, overview=overview)
