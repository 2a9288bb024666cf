"""The prototypes' graph (Figure 5), and an input beside its nearest prototypes (Figure 8)."""

from collections.abc import Iterator, Sequence

from fpray.core.work import Record
from fpray.families.pictures import Figure, Frame, Graph, Pictures, Queries, StoredTrace, Strip, Strips
from fpray.families.picturing import class_name, film, of_experiments

MOST_NODES = 200


def example(queries: Queries, stored: StoredTrace) -> Iterator[Figure]:
    """The prototypes that a trace goes to, and those that are nearest to its start."""
    prototypes = queries.query(_prototypes_sql(stored.experiment))

    def draw(step: Record) -> Frame:
        predicted = class_name(stored.experiment, step["prediction"])
        number = step["prototype"]
        if number is not None:
            return Frame(prototypes[number]["image"], f"prototype {number}\n{predicted}")
        return Frame(stored.sample["image"] if stored.sample else None, f"the input\n{predicted}")

    yield Figure("", film(stored, draw))

    frames = [draw(stored.steps[0])]
    for number, distance in zip(stored.trace["nearest"], stored.trace["nearest_distances"], strict=True):
        its_class = class_name(stored.experiment, prototypes[number]["class"])
        frames.append(Frame(prototypes[number]["image"], f"{number}, at {distance:.3g}\n{its_class}"))
    yield Figure("Its nearest prototypes", Strips([Strip(frames)]))


def overview(queries: Queries, experiments: Sequence[Record]) -> Iterator[Figure]:
    """The paper's table, and each experiment's graph."""
    yield queries.named("table3", "The paper's Table 3")
    for experiment in experiments:
        title = f"The prototypes: {experiment['name']}"
        sql = _prototypes_sql(experiment)
        prototypes = queries.query(sql)
        if len(prototypes) > MOST_NODES:
            yield Figure(title, Strips([]), sql, f"{len(prototypes):,} are too many to draw.")
        elif prototypes:
            nodes = [Frame(row["image"], str(row["prototype"]), marked=row["self_consistent"]) for row in prototypes]
            successors = [row["successor"] for row in prototypes]
            note = "Each decoded prototype points to its successor. A framed one is self-consistent."
            yield Figure(title, Graph(nodes, successors), sql, note)


PICTURES = Pictures(example=example, overview=overview)


def _prototypes_sql(experiment: Record) -> str:
    return (
        "SELECT prototype, class, successor, self_consistent, image\n"
        f"FROM prototypes WHERE {of_experiments(experiment)} ORDER BY prototype"
    )
