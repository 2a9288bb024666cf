"""An audit's measured curves, against the bounds that Theorems 1 and 2 carry from the next layer."""

from collections.abc import Iterator, Sequence

from fpray.core.work import Record
from fpray.families.pictures import Figure, Lines, Panel, Query, of, series

QUERIES = {"audit": "The audit", "audit-layers": "The audit, by layer"}
MOST_LAYERS = 7
AXES = {
    "beta": ("ε, between explanations", "β(ε), in the layer"),
    "gamma": ("ε, in the layer", "γ(ε), between explanations"),
}


def overview(query: Query, experiments: Sequence[Record]) -> Iterator[Figure]:
    for experiment in experiments:
        for explanation, title in (("first", "first explanation"), ("final", "fixed point")):
            sql = (
                "SELECT curve, layer, epsilon, value, bound FROM audit_curves\n"
                f"WHERE {of([experiment])} AND explanation = '{explanation}' AND depth < {MOST_LAYERS}\n"
                "ORDER BY curve, depth, epsilon"
            )
            if rows := query(sql):
                panels = [
                    Panel(
                        *labels,
                        series([row for row in rows if row["curve"] == curve], "epsilon", "value", "layer"),
                        "loglog",
                    )
                    for curve, labels in AXES.items()
                ]
                note = "Solid: the worst sampled pair, a lower bound. Dashed: Theorem 1 or 2, from the next layer."
                note += f" At most {MOST_LAYERS} layers are drawn." * (len(panels[0].series) == MOST_LAYERS)
                yield Figure(f"Consistency and explainability: {experiment['name']}, {title}", Lines(panels), sql, note)
