"""The figures of all of a run's inputs: those that every run has, and those of its families."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fpray.core.work import Record
from fpray.families.pictures import Bars, Figure, Lines, Listing, Panel
from fpray.families.picturing import of_experiments, series
from fpray.report.views import Views, pictures_of

EXPERIMENTS_PER_CHART = 6
MOST_EXPERIMENTS_DRAWN = 12
"""The tables hold them all."""


def summary(views: Views) -> Figure:
    """The table that a page opens with."""
    note = (
        "lift: how much more often the class stays under the fixed point than under a chance mask, when the rest comes "
        "from other inputs. sufficient: it stays at least 9 times in 10. "
        "preserved: the properties held at every step. certified: they did, and the recursion ended at a fixed point. "
        "Brackets and ± are 95% intervals. Errors are left out of all rates."
    )
    figure = views.named("summary", "The experiments", note)
    # A list of figures by step is for programs. The page has a chart of it.
    assert isinstance(figure.content, Listing)
    for row in figure.content.rows:
        row |= {column: None for column, cell in row.items() if isinstance(cell, list)}
    return figure


def figures(views: Views) -> Iterator[Figure]:
    """All the rest, in the order of the page."""
    with_results = [experiment for experiment in views.experiments if experiment["done"] > experiment["errors"]]
    if not with_results:
        return
    if views.query("lift"):
        yield views.named("lift", "Lift", "gain: what recursion adds to the first explanation's lift.")
    if views.query("controls"):
        yield views.named("controls", "Controls", "met: how often the control got what the real recursion claims.")
    if 1 < len(views.experiments) <= MOST_EXPERIMENTS_DRAWN and views.query("compare"):
        yield views.named("compare", "On the same inputs")

    drawn = with_results[:MOST_EXPERIMENTS_DRAWN]
    note = f"The charts are of the first {len(drawn)} experiments." if len(drawn) < len(with_results) else ""
    yield _outcomes(views, drawn, note)
    for start in range(0, len(drawn), EXPERIMENTS_PER_CHART):
        charted = drawn[start : start + EXPERIMENTS_PER_CHART]
        title_suffix = f", from experiment {start + 1}" if len(drawn) > EXPERIMENTS_PER_CHART else ""
        yield from _holding_by_step(views, charted, title_suffix)
        yield from _size_by_step(views, charted, title_suffix)

    yield from _of_families(views, drawn)
    if any(pictures_of(experiment).class_column is None for experiment in drawn):
        yield views.named("by-class", "By class")
        if views.query("missing-classes"):
            yield views.named("missing-classes", "Classes without a certificate")


def _of_families(views: Views, experiments: Sequence[Record]) -> Iterator[Figure]:
    by_kind = defaultdict(list)
    for experiment in experiments:
        by_kind[experiment["kind"]].append(experiment)
    for of_one_kind in by_kind.values():
        yield from pictures_of(of_one_kind[0]).overview(views, of_one_kind)


def _outcomes(views: Views, experiments: Sequence[Record], note: str) -> Figure:
    sql = f"""\
SELECT name, outcome, count(*) / sum(count(*)) OVER (PARTITION BY position) AS share
FROM traces JOIN experiments USING (experiment) WHERE {of_experiments(*experiments)}
GROUP BY position, name, outcome ORDER BY position, outcome"""
    shares: dict[str, dict[str, float]] = defaultdict(dict)
    for row in views.query(sql):
        shares[row["name"]][row["outcome"]] = row["share"]
    return Figure("Outcomes", Bars(dict(shares)), sql, note)


def _ends_and_grid(experiments: Sequence[Record]) -> str:
    """The start of a query: `ends` counts the traces that end alike, and `grid` has every step of each experiment."""
    return f"""\
WITH ends AS (
  SELECT experiment, bundle, n_steps, first_violation, count(*) AS n, count(preserved) AS judged,
    sum(final_size) AS total
  FROM (SELECT experiment, input_id, n_steps, first_violation, preserved, final_size FROM traces)
  LEFT JOIN _bundles USING (experiment, input_id)
  WHERE {of_experiments(*experiments)} AND n_steps IS NOT NULL GROUP BY ALL
), grid AS (SELECT experiment, unnest(range(max(n_steps) + 1)) AS step FROM ends GROUP BY experiment)"""


def _holding_by_step(views: Views, experiments: Sequence[Record], title_suffix: str) -> Iterator[Figure]:
    sql = f"""\
{_ends_and_grid(experiments)}, by_bundle AS (
  SELECT experiment, step, bundle, sum(judged) AS n, sum(if(first_violation <= step, 0, judged)) AS k
  FROM grid JOIN ends USING (experiment) GROUP BY ALL
), counts AS (
  SELECT experiment, step, sum(k) / sum(n) AS holding,
    sum(n) / if(count(bundle) = 0, 1, rate_inflation(k, n)) AS effective
  FROM by_bundle WHERE n > 0 GROUP BY experiment, step
)
SELECT name, step, holding,
  wilson(holding * effective, effective, -1) AS holding_low, wilson(holding * effective, effective, 1) AS holding_high
FROM counts JOIN experiments USING (experiment) ORDER BY position, step"""
    if points := views.query(sql):
        panel = Panel("step", "share of inputs", series(points, "step", "holding"), "share")
        note = "With no violation so far. Bands are 95% intervals."
        yield Figure(f"The properties still hold{title_suffix}", Lines([panel]), sql, note)


def _size_by_step(views: Views, experiments: Sequence[Record], title_suffix: str) -> Iterator[Figure]:
    sql = f"""\
{_ends_and_grid(experiments)}, running AS (
  SELECT experiment, step, sum(size) AS sizes FROM steps WHERE {of_experiments(*experiments)} GROUP BY ALL
)
SELECT name, step, (any_value(sizes) + sum(if(n_steps < step, total, 0))) / sum(n) AS size
FROM grid JOIN ends USING (experiment) JOIN running USING (experiment, step)
JOIN experiments USING (experiment)
WHERE sizes IS NOT NULL GROUP BY position, name, step ORDER BY position, step"""
    if points := views.query(sql):
        panel = Panel("step", "mean size", series(points, "step", "size"))
        note = "Over all inputs: a trace that has ended counts with its last state."
        yield Figure(f"Size against step{title_suffix}", Lines([panel]), sql, note)
