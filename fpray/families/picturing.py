"""What the families' pictures have in common: film strips, changes in a text, lines from rows, and bits of SQL."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher

from fpray.core.work import Record
from fpray.families.pictures import Frame, Piece, Series, StoredTrace, Strip, Strips

MOST_FRAMES = 10
BETWEEN_SYNONYMS = ", "


def literal(text: str) -> str:
    """Text, as SQL writes it."""
    return "'" + text.replace("'", "''") + "'"


def of_experiments(*experiments: Record) -> str:
    """A condition in SQL, for the rows of these experiments."""
    ids = ", ".join(literal(experiment["experiment"]) for experiment in experiments)
    return f"experiment IN ({ids})"


def of_inputs(experiment: Record, ids: Iterable[int]) -> str:
    """A condition in SQL, for the rows of these inputs in one experiment."""
    return f"{of_experiments(experiment)} AND input_id IN ({', '.join(map(str, ids))})"


def series(rows: Sequence[Record], x: str, y: str, by: str = "name") -> list[Series]:
    """A line for each value of `by`. It has a band and a bound where the rows have `y_low`, `y_high` and `bound`."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.get(by, "")].append(row)
    lines = []
    for name, group in groups.items():
        columns = [
            [row[column] for row in group if column in row] for column in (x, y, f"{y}_low", f"{y}_high", "bound")
        ]
        lines.append(Series(name, *columns))
    return lines


def class_name(experiment: Record, number: int | None) -> str:
    """What a caption calls a class. Of a list of synonyms, as in ImageNet, the first serves unless it is ambiguous."""
    if number is None:
        return "no class"
    classes = experiment["classes"]
    if not classes:
        return f"class {number}"
    first_synonyms = [name.partition(BETWEEN_SYNONYMS)[0] for name in classes]
    is_unambiguous = first_synonyms.count(first_synonyms[number]) == 1
    name = first_synonyms[number] if is_unambiguous else classes[number]
    return f"class {name}" if name.isdecimal() else name


def film(stored: StoredTrace, draw: Callable[[Record], Frame]) -> Strips:
    """A frame for each step. A long trace gets evenly spaced ones, and its first violation with the step before."""
    last = len(stored.steps) - 1
    violation = stored.trace["first_violation"]
    shown = {round(place * last / (MOST_FRAMES - 1)) for place in range(MOST_FRAMES)}
    if violation is not None:
        shown |= {max(0, violation - 1), violation}

    frames = []
    for number in sorted(shown):
        step = stored.steps[number]
        heading = f"step {number}"
        if number == violation:
            heading += ": first violation"
        elif step["holds"] is False:
            heading += ": fails"
        frame = draw(step)
        frames.append(Frame(frame.content, f"{heading}\n{frame.caption}".strip(), marked=number == violation))
    return Strips([Strip(frames)])


def joined(pieces: Iterable[Piece], gap: str) -> list[Piece]:
    """The pieces, with an unstyled `gap` between each two."""
    spaced = []
    for piece in pieces:
        spaced += [piece, (gap, "")]
    return spaced[:-1]


def changes(before: str, after: str, gap: str) -> list[Piece]:
    """`after`, with the parts that it has lost since `before`, and its new ones marked. `gap` separates parts."""
    old, new = before.split(gap), after.split(gap)
    styled = []
    for edit, old_start, old_stop, new_start, new_stop in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if edit == "equal":
            styled.append((new[new_start:new_stop], ""))
        else:
            styled.append((old[old_start:old_stop], "gone"))
            styled.append((new[new_start:new_stop], "new"))
    return joined(((gap.join(parts), style) for parts, style in styled if parts), gap)
