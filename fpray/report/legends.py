"""Experiments' names, made to fit beside a chart."""

import textwrap
from collections.abc import Iterable, Mapping

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import Container

from fpray.core.printable import printable

NAME_WIDTH = 48
"""In characters, like the next two."""
LEGEND_WIDTH = 44
SAMPLE_WIDTH = 6
"""What an entry of a legend takes besides its name."""
MOST_NAME_LINES = 4
ZERO_WIDTH_SPACE = "\u200b"

Handles = Mapping[str, Artist | Container]
"""What was drawn, by the name that the legend gives it."""


def short_names(names: Iterable[str]) -> list[str]:
    """The names, wrapped. If one is long, they lose the words that they all share."""
    printed = [printable(name) for name in names]
    if len(printed) > 1 and max(map(len, printed)) > NAME_WIDTH:
        printed = _without_shared_words(printed)
    return [textwrap.fill(name, NAME_WIDTH, max_lines=MOST_NAME_LINES) for name in printed]


def _without_shared_words(names: list[str]) -> list[str]:
    shared = set.intersection(*(set(name.split(" ")) for name in names))
    shortened = []
    for name in names:
        distinctive = " ".join(word for word in name.split(" ") if word not in shared)
        shortened.append(distinctive or name)
    return shortened


def draw_legend(axes: Axes, handles: Handles) -> None:
    """Put a legend above the axes, in as many columns as fit."""
    names = [_never_hidden(name) for name in short_names(handles)]
    entry_width = SAMPLE_WIDTH + max(map(len, names))
    columns = max(1, LEGEND_WIDTH // entry_width)
    axes.legend(
        list(handles.values()),
        names,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        borderpad=0,
    )


def _never_hidden(name: str) -> str:
    """matplotlib takes a leading underscore to mean that an entry is left out."""
    return ZERO_WIDTH_SPACE + name if name.startswith("_") else name
