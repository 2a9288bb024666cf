"""An audit's measured curves, against the bounds that Theorems 1 and 2 carry from the next layer."""

from collections.abc import Iterator, Sequence

from fpray.core.work import Record
from fpray.families.pictures import Figure, Lines, Panel, Queries
from fpray.families.picturing import of_experiments, series

MOST_LAYERS = 7
EXPLANATION_TITLES = {"first": "first explanation", "final": "fixed point"}
AXIS_LABELS = {
    "beta": ("ε, between explanations", "β(ε), in the layer"),
    "gamma": ("ε, in the layer", "γ(ε), between explanations"),
}


def audit_figures(queries: Queries, experiments: Sequence[Record]) -> Iterator[Figure]:
    """The audit's tables, and each experiment's curves. A run that has no audit has none of them."""
    if not queries.query("FROM audit_blocks LIMIT 1"):
        return
    yield queries.named("audit", "The audit")
    yield queries.named("audit-layers", "The audit, by layer")
    for experiment in experiments:
        for explanation in EXPLANATION_TITLES:
            yield from _curves(queries, experiment, explanation)


def _curves(queries: Queries, experiment: Record, explanation: str) -> Iterator[Figure]:
    sql = (
        "SELECT curve, layer, epsilon, value, bound FROM audit_curves\n"
        f"WHERE {of_experiments(experiment)} AND explanation = '{explanation}' AND depth < {MOST_LAYERS}\n"
        "ORDER BY curve, depth, epsilon"
    )
    points = queries.query(sql)
    if not points:
        return
    panels = []
    for curve, (x_label, y_label) in AXIS_LABELS.items():
        lines = series([point for point in points if point["curve"] == curve], "epsilon", "value", by="layer")
        panels.append(Panel(x_label, y_label, lines, "loglog"))

    note = "Solid: the worst sampled pair, a lower bound. Dashed: Theorem 1 or 2, from the next layer."
    if len(panels[0].series) == MOST_LAYERS:
        note += f" At most {MOST_LAYERS} layers are drawn."
    title = f"Consistency and explainability: {experiment['name']}, {EXPLANATION_TITLES[explanation]}"
    yield Figure(title, Lines(panels), sql, note)
