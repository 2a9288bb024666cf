"""Strips of text, set word by word in a monospaced font, since matplotlib can't mix styles within a line."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from fpray.core.printable import printable
from fpray.families.pictures import Frame, Strips
from fpray.report.drawing import BLUE, CHARACTER_WIDTH, GREY, LINE_HEIGHT, MARKED, Size

LINE_LENGTH = 72
"""In characters, like the next two."""
INDENT = 2
SPARE_WIDTH = 2
SHEET_MARGINS = 0.1
"""What the sheet's layout takes from the width, in inches."""

WORD_OR_SPACES = re.compile(rf"\S{{1,{LINE_LENGTH - INDENT}}}| +")
"""A word that is longer than a line is cut."""
LIGHT_GREY = "#999999"
FONTS = {
    "gone": {"color": LIGHT_GREY},
    "new": {"color": BLUE, "weight": "bold"},
    "caption": {"color": GREY, "style": "italic"},
    "marked": {"color": MARKED, "weight": "bold"},
    "label": {"weight": "bold"},
}
"""By style. Text of any other style is plain."""


class Word(NamedTuple):
    """Some text in one style, and the column in which it starts."""

    column: int
    text: str
    style: str


class TextLines:
    """Each strip's label, and below it each frame's caption and text."""

    def __init__(self, strips: Strips) -> None:
        self.lines = list(_lines(strips))

    def size(self) -> Size:
        return Size(CHARACTER_WIDTH * (LINE_LENGTH + SPARE_WIDTH), LINE_HEIGHT * (1 + len(self.lines)))

    def draw(self, area: SubFigure, width: float) -> None:
        axes = area.subplots()
        for line_number, line in enumerate(self.lines):
            for word in line:
                _draw_word(axes, word, line_number)
        # So x counts characters, and y counts lines from the top.
        axes.set(xlim=(0, (width - SHEET_MARGINS) / CHARACTER_WIDTH), ylim=(len(self.lines), -1))
        axes.set_axis_off()


def _lines(strips: Strips) -> Iterator[list[Word]]:
    for strip in strips.rows:
        if strip.label:
            label = printable(strip.label.replace("\n", ": "))
            yield [Word(0, label, "label")]
        for frame in strip.frames:
            yield [_caption(frame)]
            pieces = frame.content if isinstance(frame.content, list) else []
            yield from _wrapped(pieces)


def _caption(frame: Frame) -> Word:
    text = printable(frame.caption.replace("\n", ", "))
    return Word(0, text[:LINE_LENGTH], "marked" if frame.marked else "caption")


def _wrapped(pieces: Sequence[tuple[str, str]]) -> Iterator[list[Word]]:
    """Pieces of text with their styles, as indented lines. There is always at least one."""
    line: list[Word] = []
    column = INDENT
    for text, style in pieces:
        for word in WORD_OR_SPACES.findall(printable(text)):
            # A lone space or punctuation mark may overhang, so that no line starts with one.
            if column + len(word) > LINE_LENGTH and len(word) > 1:
                yield line
                line = []
                column = INDENT
            line.append(Word(column, word, style))
            column += len(word)
    yield line


def _draw_word(axes: Axes, word: Word, line_number: int) -> None:
    font = FONTS.get(word.style)
    axes.text(word.column, line_number, word.text, font, family="monospace", va="center", in_layout=False)
    if word.style == "gone":
        axes.hlines(line_number, word.column, word.column + len(word.text), color=LIGHT_GREY, linewidth=0.7)
