"""What every run has to show, whatever its family: the finding, and the figures of all its inputs."""

from collections.abc import Iterator, Sequence

from fpray.core.work import Record
from fpray.families.features.audit import pictures as audits
from fpray.families.pictures import Bars, Figure, Lines, Panel, of, series
from fpray.report.cells import digits_for
from fpray.report.views import Views

PER_CHART, MOST_DRAWN = 6, 12
"""Experiments. The tables hold them all."""


def finding(views: Views) -> str:
    rows = views.query("summary")
    rated = sorted((row for row in rows if row["certified"] is not None), key=lambda row: -row["certified"])
    if not any(row["inputs"] for row in rows):
        return "No input has finished yet."
    if all(row["errors"] == row["inputs"] for row in rows):
        cause = max(views.query("errors"), key=lambda row: row["inputs"])["error"]
        return f"Every input is an error, so there is no finding. The commonest cause: {cause}."
    if not rated or not rated[0]["certified"]:
        (top,) = views.query(
            "SELECT outcome, count(*) / sum(count(*)) OVER () AS share FROM traces WHERE error IS NULL "
            "GROUP BY outcome ORDER BY share DESC, outcome LIMIT 1"
        )
        lead = "No input is certified" if rated else "The model doesn't classify, so nothing is judged"
        return f"{lead}; {_percent(top['share'])} of the recursions end as “{top['outcome']}”."
    best, worst = rated[0], rated[-1]
    interval = f"95% interval {_percent(best['certified_low'])} to {_percent(best['certified_high'])}"
    inputs = best["inputs"] - best["errors"]
    sentence = f"“{best['name']}” is certified for {_percent(best['certified'])} of {inputs:,} inputs ({interval})"
    if worst["certified"] < best["certified"]:
        sentence += f", and “{worst['name']}”, at the other end, for {_percent(worst['certified'])}"
    return f"{sentence}." if len(rated) == 1 or worst["certified"] < best["certified"] else f"{sentence}, as are all."


def _percent(share: float) -> str:
    return f"{100 * share:.{digits_for([share], 2) - 2}f}%"


def caveat(views: Views) -> str:
    """What the controls say of the experiment that the finding leads with."""
    best = max(views.query("summary"), key=lambda row: row["certified"] or 0)
    return f"“{best['name']}”: {best['conclusion']}" if best["certified"] and best["conclusion"] else ""


def summary(views: Views) -> Figure:
    note = (
        "preserved: the properties held at every step. certified: they did, and the recursion ended at a fixed point. "
        "Brackets and ± are 95% intervals. Errors are left out of all rates."
    )
    return views.named("summary", "The experiments", note)


def figures(views: Views) -> Iterator[Figure]:
    drawn = [experiment for experiment in views.experiments if experiment["done"] > experiment["errors"]]
    if not drawn:
        return
    if views.query("controls"):
        yield views.named("controls", "Controls", "met: how often the control got what the real recursion claims.")
    if 1 < len(views.experiments) <= MOST_DRAWN and views.query("compare"):
        yield views.named("compare", "On the same inputs")
    note = f"The charts are of the first {MOST_DRAWN} experiments." * (len(drawn) > MOST_DRAWN)
    drawn = drawn[:MOST_DRAWN]
    yield _outcomes(views, drawn)._replace(note=note)
    for start in range(0, len(drawn), PER_CHART):
        part = f", from experiment {start + 1}" * (len(drawn) > PER_CHART)
        yield from (f._replace(title=f.title + part) for f in _by_step(views, drawn[start : start + PER_CHART]))
    modules = [(views.pictures(e), [other for other in drawn if other["kind"] == e["kind"]]) for e in drawn]
    for module, own in (dict(modules) | ({audits: drawn} if views.query("FROM audit_blocks LIMIT 1") else {})).items():
        yield from (views.named(*pair) for pair in getattr(module, "QUERIES", {}).items())
        yield from module.overview(views.query, own) if hasattr(module, "overview") else ()
    if views.query("theory"):
        yield views.named("theory", "Monotonicity and minimality")
    if any(experiment["classes"] or experiment["kind"] in ("features", "prototypes", "rules") for experiment in drawn):
        yield views.named("by-class", "By class")
        if views.query("missing-classes"):
            yield views.named("missing-classes", "Classes without a certificate")


def _outcomes(views: Views, experiments: Sequence[Record]) -> Figure:
    sql = (
        "SELECT name, outcome, count(*) / sum(count(*)) OVER (PARTITION BY position) AS share\n"
        f"FROM traces JOIN experiments USING (experiment) WHERE {of(experiments)}\n"
        "GROUP BY position, name, outcome ORDER BY position, outcome"
    )
    shares: dict[str, dict[str, float]] = {}
    for row in views.query(sql):
        shares.setdefault(row["name"], {})[row["outcome"]] = row["share"]
    return Figure("Outcomes", Bars(shares), sql)


def _by_step(views: Views, experiments: Sequence[Record]) -> Iterator[Figure]:
    ends = (
        "WITH ends AS (\n"
        "  SELECT experiment, n_steps, first_violation, count(*) AS n, count(preserved) AS judged,\n"
        "    sum(final_size) AS total\n"
        f"  FROM traces WHERE {of(experiments)} AND error IS NULL GROUP BY ALL\n"
        "), grid AS (SELECT experiment, unnest(range(max(n_steps) + 1)) AS step FROM ends GROUP BY experiment)"
    )
    sql = (
        f"{ends}, counts AS (\n"
        "  SELECT experiment, step, sum(judged) AS n, sum(if(first_violation <= step, 0, judged)) AS k\n"
        "  FROM grid JOIN ends USING (experiment) GROUP BY ALL\n)\n"
        "SELECT name, step, k / n AS holding, wilson(k, n, -1) AS holding_low, wilson(k, n, 1) AS holding_high\n"
        "FROM counts JOIN experiments USING (experiment) WHERE n > 0 ORDER BY position, step"
    )
    if rows := views.query(sql):
        panel = Panel("step", "share of inputs", series(rows, "step", "holding"), "share")
        yield Figure(
            "The properties still hold", Lines([panel]), sql, "With no violation so far. Bands are 95% intervals."
        )
    sql = (
        f"{ends}, running AS (\n"
        f"  SELECT experiment, step, sum(size) AS sizes FROM steps WHERE {of(experiments)} GROUP BY ALL\n)\n"
        "SELECT name, step, (any_value(sizes) + sum(if(n_steps < step, total, 0))) / sum(n) AS size\n"
        "FROM grid JOIN ends USING (experiment) JOIN running USING (experiment, step)\n"
        "JOIN experiments USING (experiment)\n"
        "WHERE sizes IS NOT NULL GROUP BY position, name, step ORDER BY position, step"
    )
    if rows := views.query(sql):
        panel = Panel("step", "mean size", series(rows, "step", "size"))
        yield Figure(
            "Size against step",
            Lines([panel]),
            sql,
            "Over all inputs: a trace that has ended counts with its last state.",
        )
