"""Single traces: which to show, and their figures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from fpray.core.work import Record
from fpray.families import picturing
from fpray.families.pictures import Figure, StoredTrace
from fpray.recursion.loop import Outcome
from fpray.report.views import Views, pictures_of

MOST_EXAMPLES = 120
MOST_OF_ONE_EXPERIMENT = 24
MOST_EXPERIMENTS = 40


class Example(NamedTuple):
    """One trace with its figures. An error has none."""

    experiment: Record
    trace: Record
    figures: list[Figure]

    @property
    def title(self) -> str:
        return f"{self.experiment['name']}, input {self.trace['input_id']}: {verdict(self.trace)}"

    @property
    def class_name(self) -> str:
        """What the page's filter files it under: its label, or its prediction, or what its family has instead."""
        class_column = pictures_of(self.experiment).class_column
        if class_column:
            return self.trace.get(class_column) or "no class"
        number = self.trace["prediction"] if self.trace["label"] is None else self.trace["label"]
        return picturing.class_name(self.experiment, number)


def verdict(trace: Record) -> str:
    """How a trace ended, and what that certifies, in a few words."""
    if trace["error"]:
        return f"error: {trace['error']}"
    ending = trace["outcome"]
    if ending == Outcome.LEFT_OUT:
        return "left out"
    if ending == Outcome.CYCLE:
        ending += f" of period {trace['period']}"
    ending += " after 1 step" if trace["n_steps"] == 1 else f" after {trace['n_steps']} steps"

    if trace["first_violation"] is not None:
        return f"{ending}, first violation at step {trace['first_violation']}"
    if trace["certified"]:
        return f"{ending}, certified"
    if trace["preserved"]:
        return f"{ending}, preserved, but not certified"
    return ending


def sample_sql(views: Views) -> str:
    """Chooses one of each outcome and verdict first, then of each class, from the inputs whose images the run keeps."""
    experiments = views.experiments[:MOST_EXPERIMENTS]
    class_columns = {pictures_of(experiment).class_column for experiment in experiments}
    shared_class_column = class_columns.pop() if len(class_columns) == 1 else None
    its_class = shared_class_column or "coalesce(label, prediction)"
    with_images = "samples" if views.has_samples else "traces LIMIT 0"
    most = min(MOST_OF_ONE_EXPERIMENT, MOST_EXAMPLES // len(experiments))
    return f"""\
SELECT experiment, input_id FROM (
  SELECT experiment, input_id, kept,
    row_number() OVER (PARTITION BY experiment, outcome, certified ORDER BY kept, input_id) AS in_verdict,
    row_number() OVER (PARTITION BY experiment, outcome, certified, class ORDER BY kept, input_id) AS in_class
  FROM (
    SELECT experiment, input_id, outcome, certified, {its_class} AS class
    FROM traces WHERE {picturing.of_experiments(*experiments)} AND outcome <> 'left_out'
  )
  LEFT JOIN (SELECT experiment, input_id, true AS kept FROM {with_images}) USING (experiment, input_id)
)
QUALIFY row_number() OVER (PARTITION BY experiment ORDER BY in_verdict > 1, kept, in_class, in_verdict, input_id)
  <= {most}"""


def sampled(views: Views) -> Iterator[Example]:
    """The page's examples. The experiments take turns, so that a page which is cut short has some of each."""
    ids = defaultdict(list)
    for chosen in views.query(sample_sql(views)):
        ids[chosen["experiment"]].append(chosen["input_id"])
    by_experiment = [of_inputs(views, experiment, ids[experiment["experiment"]]) for experiment in views.experiments]
    for turn in zip_longest(*by_experiment):
        yield from (example for example in turn if example is not None)


def of_inputs(views: Views, experiment: Record, ids: Sequence[int], full_size: bool = False) -> Iterator[Example]:
    """An example for each of these inputs that the experiment has a trace of."""
    if not ids:
        return
    chosen = picturing.of_inputs(experiment, ids)
    samples = {}
    if views.has_samples:
        samples = {sample["input_id"]: sample for sample in views.query(f"FROM samples WHERE {chosen}")}
    steps = defaultdict(list)
    for step in views.query(f"FROM steps WHERE {chosen} ORDER BY step"):
        steps[step["input_id"]].append(step)

    for trace in views.query(f"FROM traces WHERE {chosen} ORDER BY input_id"):
        input_id = trace["input_id"]
        stored = StoredTrace(experiment, trace, steps[input_id], samples.get(input_id), full_size)
        figures = pictures_of(experiment).example(views, stored) if stored.steps else []
        sql = f"FROM steps WHERE {picturing.of_inputs(experiment, [input_id])} ORDER BY step"
        yield Example(experiment, trace, [figure._replace(sql=sql) for figure in figures])
