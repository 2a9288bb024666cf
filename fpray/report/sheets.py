"""Figures as PNG, SVG or PDF: stacked on one sheet, each as tall as it needs."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure as Sheet

from fpray.core.errors import JobError
from fpray.core.printable import printable
from fpray.families.pictures import Bars, Figure, Frame, Graph, Lines, Strips
from fpray.report import charts

FORMATS = ("png", "svg", "pdf")
STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # A user's "$" is a dollar.
    "svg.fonttype": "none",
    "svg.hashsalt": "fpray",
    "pdf.fonttype": 42,
}
LINE, CHARACTER, LINE_LENGTH, CELL = 0.17, 0.0752, 72, 1.15
"""Inches, but for the characters in a line."""


def render(figures: Sequence[Figure], form: str) -> bytes:
    if form not in FORMATS:
        raise JobError(f"A figure is saved as {', '.join(FORMATS)}, not as `{form}`.")
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore" if form == "svg" else "default"):
        titles = [textwrap.fill(printable(figure.title), 90) for figure in figures]
        sizes = [_size(figure.content) for figure in figures]
        heights = [
            height + (0.2 + LINE * len(title.splitlines())) * bool(title)
            for (_, height), title in zip(sizes, titles, strict=True)
        ]
        width = max(*(width for width, _ in sizes), *(CHARACTER * min(90, len(title)) for title in titles))
        sheet = Sheet((width, sum(heights)), layout="constrained")
        for part, figure, title in zip(
            sheet.subfigures(len(figures), 1, False, height_ratios=heights).flat, figures, titles, strict=True
        ):
            if title:
                part.suptitle(title, size=10, x=0.05 / width, ha="left")
            _draw(part, figure.content, width)
        sheet.savefig(buffer := io.BytesIO(), format=form, dpi=200, metadata={"Date": None} if form == "svg" else None)
    return buffer.getvalue()


def _size(content: Any) -> tuple[float, float]:
    if isinstance(content, Lines):
        return 4.6 * len(content.panels), 2.8 + 0.1 * max(len(panel.series) for panel in content.panels)
    if isinstance(content, Bars):
        return 4 + 0.07 * min(charts.LONGEST_NAME, max(map(len, charts.short(content.shares)))), 1.1 + 0.3 * len(
            content.shares
        )
    if isinstance(content, Graph):
        width, height = (max(values) for values in zip(*charts.place(content.successors).values(), strict=True))
        return 0.6 * (width + 1.2), 0.6 * (height + 1.6)
    if _is_text(content):
        return CHARACTER * (LINE_LENGTH + 2), LINE * (1 + len(list(_lines(content))))
    grid = _grid(content)
    captions = sum(max(len(frame.caption.splitlines()) for frame in row) for row in grid)
    return CELL * len(grid[0]), CELL * len(grid) + 0.85 * LINE * captions


def _is_text(strips: Strips) -> bool:
    return not any(isinstance(frame.content, bytes) for row in strips.rows for frame in row.frames)


def _grid(strips: Strips) -> list[list[Frame]]:
    """A gallery's rows become columns, as in Figure 7."""
    if len(strips.rows) == 1 and not strips.rows[0].label:
        return [list(strips.rows[0].frames)]
    depth = max(len(row.frames) for row in strips.rows)
    padded = [[*row.frames, *[Frame(None)] * (depth - len(row.frames))] for row in strips.rows]
    return [
        [
            own[k]._replace(caption=row.label if k == depth - 1 else own[k].caption * (own[k].content is None))
            for own, row in zip(padded, strips.rows, strict=True)
        ]
        for k in range(depth)
    ]


def _lines(strips: Strips) -> Iterator[list[tuple[int, str, str]]]:
    """Each line's words, with their columns and styles."""
    for row in strips.rows:
        if row.label:
            yield [(0, printable(row.label.replace("\n", ": ")), "label")]
        for frame in row.frames:
            yield [
                (0, printable(frame.caption.replace("\n", ", "))[:LINE_LENGTH], "marked" if frame.marked else "caption")
            ]
            line, column = list[tuple[int, str, str]](), 2
            for text, style in frame.content if isinstance(frame.content, list) else ():
                for word in re.findall(rf"\S{{1,{LINE_LENGTH - 2}}}| +", printable(text)):
                    if column + len(word) > LINE_LENGTH and len(word) > 1:
                        yield line
                        line, column = [], 2
                    line.append((column, word, style))
                    column += len(word)
            yield line


def _draw(part: Any, content: Any, width: float) -> None:
    if isinstance(content, Lines):
        for axes, panel in zip(part.subplots(1, len(content.panels), squeeze=False).flat, content.panels, strict=True):
            charts.draw_panel(axes, panel)
    elif isinstance(content, Bars):
        charts.draw_bars(part.subplots(), content)
    elif isinstance(content, Graph):
        charts.draw_graph(part.subplots(), content)
    elif _is_text(content):
        _write(part.subplots(), list(_lines(content)), width)
    else:
        grid = [[*row, *[Frame(None)] * (int(width / CELL + 0.01) - len(row))] for row in _grid(content)]
        for axes, frame in zip(
            part.subplots(len(grid), len(grid[0]), squeeze=False).flat, (f for row in grid for f in row), strict=True
        ):
            _show(axes, frame)


def _show(axes: Any, frame: Frame) -> None:
    caption = "\n".join(textwrap.shorten(printable(line), 24, placeholder="…") for line in frame.caption.split("\n"))
    axes.set_xlabel(caption, size=7, color=charts.MARK if frame.marked else "black")
    axes.set(anchor="N", xticks=[], yticks=[], box_aspect=None if frame.content else 1)
    for spine in axes.spines.values():
        spine.set(visible=frame.marked, color=charts.MARK, linewidth=3)
    if isinstance(frame.content, bytes):
        axes.imshow(charts.picture(frame.content), interpolation="nearest")


def _write(axes: Any, lines: list[list[tuple[int, str, str]]], width: float) -> None:
    looks: dict[str, Any] = {
        "gone": {"color": "#999999"},
        "new": {"color": charts.COLOURS[0], "weight": "bold"},
        "caption": {"color": "#555555", "style": "italic"},
        "marked": {"color": charts.MARK, "weight": "bold"},
        "label": {"weight": "bold"},
    }
    for number, line in enumerate(lines):
        for column, word, style in line:
            axes.text(column, number, word, family="monospace", va="center", in_layout=False, **looks.get(style, {}))
            if style == "gone":
                axes.hlines(number, column, column + len(word), color="#999999", linewidth=0.7)
    axes.set(xlim=(0, (width - 0.1) / CHARACTER), ylim=(len(lines), -1))
    axes.set_axis_off()
