"""Single traces: which to show, and their figures."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from fpray.core.work import Record
from fpray.families.pictures import Figure, class_name, literal, of
from fpray.report.views import Views

MOST, MOST_EACH, MOST_EXPERIMENTS = 120, 24, 40


class Example(NamedTuple):
    experiment: Record
    trace: Record
    figures: list[Figure]
    class_column: str | None

    @property
    def title(self) -> str:
        return f"{self.experiment['name']}, input {self.trace['input_id']}: {verdict(self.trace)}"

    @property
    def class_name(self) -> str:
        if self.class_column:
            return self.trace.get(self.class_column) or "no class"
        return class_name(
            self.experiment, self.trace["prediction"] if self.trace["label"] is None else self.trace["label"]
        )


def _class_column(views: Views, experiment: Record) -> str | None:
    """For a family whose inputs have no classes, the column that stands in."""
    return getattr(views.pictures(experiment), "CLASS", None)


def verdict(trace: Record) -> str:
    if trace["error"]:
        return f"error: {trace['error']}"
    period = f" of period {trace['period']}" * (trace["outcome"] == "cycle")
    words = [f"{trace['outcome']}{period} after {trace['n_steps']} step{'s' * (trace['n_steps'] != 1)}"]
    if trace["first_violation"] is not None:
        words.append(f"first violation at step {trace['first_violation']}")
    elif trace["preserved"]:
        words.append("certified" if trace["certified"] else "preserved, but not certified")
    return ", ".join(words)


def sample_sql(views: Views) -> str:
    """One of each outcome and verdict first, then of each class, from the inputs whose images the run keeps."""
    experiments = views.experiments[:MOST_EXPERIMENTS]
    kinds = {_class_column(views, experiment) for experiment in experiments}
    kind = (kinds.pop() if len(kinds) == 1 else None) or "coalesce(label, prediction)"
    traces = f"(SELECT experiment, input_id, outcome, certified, {kind} AS class FROM traces WHERE {of(experiments)})"
    images = "samples" if "samples" in views.tables else "traces LIMIT 0"
    kept = f"(SELECT experiment, input_id, true AS kept FROM {images})"
    return (
        "SELECT experiment, input_id FROM (\n"
        "  SELECT experiment, input_id, kept,\n"
        "    row_number() OVER (PARTITION BY experiment, outcome, certified ORDER BY kept, input_id) AS a,\n"
        "    row_number() OVER (PARTITION BY experiment, outcome, certified, class ORDER BY kept, input_id) AS b\n"
        f"  FROM {traces}\n  LEFT JOIN {kept} USING (experiment, input_id)\n)\n"
        "QUALIFY row_number() OVER (PARTITION BY experiment ORDER BY a > 1, kept, b, a, input_id)"
        f" <= {min(MOST_EACH, MOST // len(experiments))}"
    )


def sampled(views: Views) -> Iterator[Example]:
    """The experiments take turns, so that a page which is cut short has some of each."""
    chosen = views.query(sample_sql(views))
    each = [
        of_inputs(views, e, [r["input_id"] for r in chosen if r["experiment"] == e["experiment"]])
        for e in views.experiments
    ]
    return (example for turn in zip_longest(*each) for example in turn if example)


def of_inputs(views: Views, experiment: Record, ids: Sequence[int]) -> Iterator[Example]:
    if not ids:
        return
    own = f"experiment = {literal(experiment['experiment'])}"
    chosen = f"WHERE {own} AND input_id IN ({', '.join(map(str, ids))})"
    samples = (
        {row["input_id"]: row for row in views.query(f"FROM samples {chosen}")} if "samples" in views.tables else {}
    )
    steps = views.query(f"FROM steps {chosen} ORDER BY step")
    for trace in views.query(f"FROM traces {chosen} ORDER BY input_id"):
        i = trace["input_id"]
        trace, path = trace | {"sample": samples.get(i)}, [step for step in steps if step["input_id"] == i]
        figures = views.pictures(experiment).example(views.query, experiment, trace, path) if path else ()
        sql = f"FROM steps WHERE {own} AND input_id = {i} ORDER BY step"
        yield Example(
            experiment, trace, [figure._replace(sql=sql) for figure in figures], _class_column(views, experiment)
        )
