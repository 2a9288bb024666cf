"""Strips of pictures, drawn as a grid with captions."""

import textwrap
from collections.abc import Sequence
from itertools import chain

from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from fpray.core.printable import printable
from fpray.families.pictures import Frame, Strip, Strips
from fpray.report.drawing import LINE_HEIGHT, MARKED, Size, pixels_of

CELL = 1.15
"""The side of a picture with its margins, in inches."""
CAPTION_LINE_HEIGHT = 0.85 * LINE_HEIGHT
CAPTION_CHARACTERS = 24
ROUNDING_ALLOWANCE = 0.01
"""In cells. Without it, a width of exactly so many cells could be rounded down to one fewer."""
GAP = Frame(None)


class PictureGrid:
    """A single strip is a row. The labelled strips of a gallery are columns, as in the paper's Figure 7."""

    def __init__(self, strips: Strips) -> None:
        is_single = len(strips.rows) == 1 and not strips.rows[0].label
        self.rows = [list(strips.rows[0].frames)] if is_single else _as_columns(strips.rows)

    def size(self) -> Size:
        caption_lines = sum(map(_caption_lines, self.rows))
        return Size(CELL * len(self.rows[0]), CELL * len(self.rows) + CAPTION_LINE_HEIGHT * caption_lines)

    def draw(self, area: SubFigure, width: float) -> None:
        # Gaps fill the spare width, so that all pictures on a sheet have one size.
        n_columns = int(width / CELL + ROUNDING_ALLOWANCE)
        rows = [_padded(row, n_columns) for row in self.rows]
        all_axes = area.subplots(len(rows), len(rows[0]), squeeze=False)
        for axes, frame in zip(all_axes.flat, chain.from_iterable(rows), strict=True):
            _draw_frame(axes, frame)


def _as_columns(strips: Sequence[Strip]) -> list[list[Frame]]:
    """The rows of the grid in which each strip runs downwards."""
    n_rows = max(len(strip.frames) for strip in strips)
    columns = [_column(strip, n_rows) for strip in strips]
    return [list(row) for row in zip(*columns, strict=True)]


def _column(strip: Strip, n_rows: int) -> list[Frame]:
    """The strip's label goes at the bottom. Above that, only a gap keeps its caption."""
    column = []
    for frame in _padded(strip.frames, n_rows):
        column.append(frame if frame.content is None else frame._replace(caption=""))
    column[-1] = column[-1]._replace(caption=strip.label)
    return column


def _padded(frames: Sequence[Frame], length: int) -> list[Frame]:
    return list(frames) + [GAP] * (length - len(frames))


def _caption_lines(row: Sequence[Frame]) -> int:
    return max(len(frame.caption.splitlines()) for frame in row)


def _draw_frame(axes: Axes, frame: Frame) -> None:
    lines = map(printable, frame.caption.split("\n"))
    caption = "\n".join(textwrap.shorten(line, CAPTION_CHARACTERS, placeholder="…") for line in lines)
    axes.set_xlabel(caption, size=7, color=MARKED if frame.marked else "black")
    axes.set(anchor="N", xticks=[], yticks=[], box_aspect=None if frame.content else 1)
    for spine in axes.spines.values():
        spine.set(visible=frame.marked, color=MARKED, linewidth=3)
    if isinstance(frame.content, bytes):
        axes.imshow(pixels_of(frame.content), interpolation="nearest")
