"""The prototypes' graph (Figure 5), and an input beside its nearest prototypes (Figure 8)."""

from collections.abc import Iterator, Sequence

from fpray.core.work import Record
from fpray.families.pictures import Figure, Frame, Graph, Query, Strip, Strips, class_name, film, literal

MOST_NODES = 200
QUERIES = {"table3": "The paper's Table 3"}


def _prototypes(experiment: Record) -> str:
    own = f"experiment = {literal(experiment['experiment'])}"
    return f"SELECT prototype, class, successor, self_consistent, image\nFROM prototypes WHERE {own} ORDER BY prototype"


def example(query: Query, experiment: Record, trace: Record, steps: Sequence[Record]) -> Iterator[Figure]:
    prototypes = query(_prototypes(experiment))

    def frame(step: Record) -> Frame:
        if (p := step["prototype"]) is None:
            return Frame(
                (trace.get("sample") or {}).get("image"), f"the input\n{class_name(experiment, step['prediction'])}"
            )
        return Frame(prototypes[p]["image"], f"prototype {p}\n{class_name(experiment, step['prediction'])}")

    yield Figure("", film(trace, steps, frame))
    nearest = [
        Frame(prototypes[p]["image"], f"{p}, at {distance:.3g}\n{class_name(experiment, prototypes[p]['class'])}")
        for p, distance in zip(trace["nearest"], trace["nearest_distances"], strict=True)
    ]
    yield Figure("Its nearest prototypes", Strips([Strip([frame(steps[0]), *nearest])]))


def overview(query: Query, experiments: Sequence[Record]) -> Iterator[Figure]:
    for experiment in experiments:
        if len(rows := query(sql := _prototypes(experiment))) > MOST_NODES:
            yield Figure(
                f"The prototypes: {experiment['name']}", Strips([]), sql, f"{len(rows):,} are too many to draw."
            )
        elif rows:
            nodes = [Frame(row["image"], str(row["prototype"]), row["self_consistent"]) for row in rows]
            note = "Each decoded prototype points to its successor. A framed one is self-consistent."
            yield Figure(
                f"The prototypes: {experiment['name']}", Graph(nodes, [row["successor"] for row in rows]), sql, note
            )
