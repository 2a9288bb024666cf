"""The words in which a family says what to draw. They are plain data: `report/` does the drawing.

A family's `pictures` module has `example(query, experiment, trace, steps)` and may have
`overview(query, experiments)` and `QUERIES`, the names and titles of the queries that its page should show.
`CLASS` names the column that examples are sorted by, where inputs have no class.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

from fpray.core.work import Record

Query = Callable[[str], list[Record]]
MOST_FRAMES = 10


class Frame(NamedTuple):
    content: bytes | Sequence[tuple[str, str]] | None
    """A PNG, or pieces of text with their styles: "", "gone" or "new". None leaves a gap."""
    caption: str = ""
    marked: bool = False


class Strip(NamedTuple):
    frames: Sequence[Frame]
    label: str = ""


@dataclass(frozen=True)
class Strips:
    rows: Sequence[Strip]


class Series(NamedTuple):
    name: str
    x: Sequence[float]
    y: Sequence[float | None]
    low: Sequence[float | None] = ()
    high: Sequence[float | None] = ()
    bound: Sequence[float | None] = ()
    """Drawn thin and dashed, in the series' colour."""


class Panel(NamedTuple):
    x_label: str
    y_label: str
    series: Sequence[Series]
    scale: str = "linear"
    """`share` runs from 0 to 1. `log` is for y, and `loglog` for both."""
    marks: Sequence[tuple[float, str]] = ()


@dataclass(frozen=True)
class Lines:
    panels: Sequence[Panel]


@dataclass(frozen=True)
class Bars:
    shares: dict[str, dict[str, float]]
    """For each bar, its parts."""


@dataclass(frozen=True)
class Graph:
    nodes: Sequence[Frame]
    successors: Sequence[int]


@dataclass(frozen=True)
class Listing:
    rows: Sequence[Record]


class Figure(NamedTuple):
    title: str
    content: Strips | Lines | Bars | Graph | Listing
    sql: str = ""
    note: str = ""


def literal(text: str) -> str:
    """Text, as SQL writes it."""
    return "'" + text.replace("'", "''") + "'"


def of(experiments: Sequence[Record]) -> str:
    """A condition for the rows of these experiments."""
    return f"experiment IN ({', '.join(literal(experiment['experiment']) for experiment in experiments)})"


def series(rows: Sequence[Record], x: str, y: str, by: str = "name") -> list[Series]:
    """One for each value of `by`, with the columns `y_low`, `y_high` and `bound` where the rows have them."""
    groups: dict[str, list[Record]] = {}
    for row in rows:
        groups.setdefault(row.get(by, ""), []).append(row)
    columns = (x, y, f"{y}_low", f"{y}_high", "bound")
    return [Series(name, *([row[c] for row in own if c in row] for c in columns)) for name, own in groups.items()]


def class_name(experiment: Record, number: int | None) -> str:
    if number is None:
        return "no class"
    name = experiment["classes"][number] if experiment["classes"] else str(number)
    # ImageNet's names are lists of synonyms.
    if (
        ", " in name
        and sum(other.partition(", ")[0] == name.partition(", ")[0] for other in experiment["classes"]) == 1
    ):
        name = name.partition(", ")[0]
    return f"class {name}" if name.isdecimal() else name


def film(trace: Record, steps: Sequence[Record], frame: Callable[[Record], Frame]) -> Strips:
    """Of a long trace, evenly spaced steps, and always the first violation and the step before it."""
    last, violation = len(steps) - 1, trace["first_violation"]
    shown = {round(k * last / (MOST_FRAMES - 1)) for k in range(MOST_FRAMES)}
    shown |= set() if violation is None else {max(0, violation - 1), violation}
    frames = []
    for k in sorted(shown):
        content, caption, _ = frame(steps[k])
        flag = ": first violation" if k == violation else "" if steps[k]["holds"] is not False else ": fails"
        frames.append(Frame(content, f"step {k}{flag}\n{caption}".strip(), k == violation))
    return Strips([Strip(frames)])


def changes(before: str, after: str, gap: str) -> list[tuple[str, str]]:
    """`after`, with the parts that it has lost since `before`, and its new ones marked. `gap` separates parts."""
    old, new, pieces = before.split(gap), after.split(gap), []
    for kind, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        parts = [(new[c:d], "")] if kind == "equal" else [(old[a:b], "gone"), (new[c:d], "new")]
        pieces += [piece for some, style in parts if some for piece in ((gap.join(some), style), (gap, ""))]
    return pieces[:-1]
