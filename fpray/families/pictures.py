"""The words in which a family says what to draw. They are plain data, and `report/` does the drawing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fpray.core.work import Record

Piece = tuple[str, str]
"""Some text, and its style: "", "gone" or "new"."""


class Frame(NamedTuple):
    """One picture or text, with its caption."""

    content: bytes | Sequence[Piece] | None
    """A PNG, or pieces of text. None leaves a gap."""
    caption: str = ""
    marked: bool = False


class Strip(NamedTuple):
    """Frames that belong side by side."""

    frames: Sequence[Frame]
    label: str = ""


@dataclass(frozen=True)
class Strips:
    """A film strip, or with labels a gallery."""

    rows: Sequence[Strip]


class Series(NamedTuple):
    """One line of a chart, with an optional band from `low` to `high`."""

    name: str
    x: Sequence[float]
    y: Sequence[float | None]
    low: Sequence[float | None] = ()
    high: Sequence[float | None] = ()
    bound: Sequence[float | None] = ()
    """Drawn thin and dashed, in the series' colour."""


class Panel(NamedTuple):
    """One chart of lines."""

    x_label: str
    y_label: str
    series: Sequence[Series]
    scale: str = "linear"
    """`share` runs from 0 to 1. `log` is for y, and `loglog` for both."""
    marks: Sequence[tuple[float, str]] = ()
    """Places on the x axis, with their names."""


@dataclass(frozen=True)
class Lines:
    """Charts that belong side by side."""

    panels: Sequence[Panel]


@dataclass(frozen=True)
class Bars:
    """Stacked bars of outcomes."""

    shares: dict[str, dict[str, float]]
    """For each bar, its parts."""


@dataclass(frozen=True)
class Graph:
    """Pictures, each of which points to its successor."""

    nodes: Sequence[Frame]
    successors: Sequence[int]


@dataclass(frozen=True)
class Listing:
    """A query's result, to be shown as a table."""

    rows: Sequence[Record]


class Figure(NamedTuple):
    """Something to show, with the SQL that gives its numbers."""

    title: str
    content: Strips | Lines | Bars | Graph | Listing
    sql: str = ""
    note: str = ""


class Queries(Protocol):
    """All that pictures can know of a run."""

    def query(self, sql: str) -> list[Record]:
        """The rows that SQL text or a named query gives."""

    def named(self, name: str, title: str, note: str = "") -> Figure:
        """A named query's result, as a table."""


class StoredTrace(NamedTuple):
    """One trace as the views hold it."""

    experiment: Record
    trace: Record
    steps: Sequence[Record]
    sample: Record | None = None
    """Its row of `samples`, if the run keeps this input."""
    full_size: bool = False
    """It is drawn for a paper, so its images are not shrunk."""


@dataclass(frozen=True, kw_only=True)
class Pictures:
    """What a family shows of its runs, beside the figures that every run has."""

    example: Callable[[Queries, StoredTrace], Iterable[Figure]]
    """The figures of one trace, which is no error."""
    overview: Callable[[Queries, Sequence[Record]], Iterable[Figure]]
    """The figures of whole experiments, given their rows of `experiments`."""
    class_column: str | None = None
    """Where its inputs have no classes, the column of `traces` that examples are sorted by."""
    text_column: str | None = None
    """The column of `traces` that `fpray show` prints above an input's steps."""
