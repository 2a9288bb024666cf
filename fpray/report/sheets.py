"""Figures as PNG, SVG or PDF: stacked on one sheet, each as tall as it needs."""

import io
import textwrap
import warnings
from collections.abc import Sequence

import matplotlib
from matplotlib.figure import Figure as Sheet

from fpray.core.errors import JobError
from fpray.core.printable import printable
from fpray.families.pictures import Bars, Figure, Graph, Lines, Strips
from fpray.report.charts import BarChart, LineChart
from fpray.report.drawing import CHARACTER_WIDTH, LINE_HEIGHT, Drawing, Size
from fpray.report.graphs import GraphDrawing
from fpray.report.picture_strips import PictureGrid
from fpray.report.text_strips import TextLines

FORMATS = ("png", "svg", "pdf")
DOTS_PER_INCH = 200
TRUETYPE = 42
STYLE = matplotlib.RcParams(
    {
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "text.parse_math": False,  # A user's "$" is a dollar.
        "svg.fonttype": "none",  # Text stays text.
        "svg.hashsalt": "fpray",  # The same figure gives the same file.
        "pdf.fonttype": TRUETYPE,
    }
)

TITLE_CHARACTERS = 90
"""In one line."""
TITLE_MARGIN = 0.2
"""In inches, like the next."""
TITLE_INDENT = 0.05


def render(figures: Sequence[Figure], file_format: str) -> bytes:
    """The content of a file that shows these figures, one below the other."""
    if file_format not in FORMATS:
        raise JobError(f"A figure is saved as {', '.join(FORMATS)}, not as `{file_format}`.")
    is_svg = file_format == "svg"
    file = io.BytesIO()
    # An SVG is set in its viewer's fonts, so a warning that ours lack a character doesn't concern it.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore" if is_svg else "default"):
        sheet = _stacked(figures)
        sheet.savefig(file, format=file_format, dpi=DOTS_PER_INCH, metadata={"Date": None} if is_svg else None)
    return file.getvalue()


def _stacked(figures: Sequence[Figure]) -> Sheet:
    titles = [textwrap.fill(printable(figure.title), TITLE_CHARACTERS) for figure in figures]
    drawings = [_drawing_of(figure) for figure in figures]
    sizes = [_with_title(drawing.size(), title) for drawing, title in zip(drawings, titles, strict=True)]
    width = max(size.width for size in sizes)
    heights = [size.height for size in sizes]

    sheet = Sheet((width, sum(heights)), layout="constrained")
    areas = sheet.subfigures(len(figures), 1, squeeze=False, height_ratios=heights)
    for area, title, drawing in zip(areas.flat, titles, drawings, strict=True):
        if title:
            area.suptitle(title, size=10, x=TITLE_INDENT / width, ha="left")
        drawing.draw(area, width)
    return sheet


def _with_title(size: Size, title: str) -> Size:
    if not title:
        return size
    title_width = CHARACTER_WIDTH * min(TITLE_CHARACTERS, len(title))
    title_height = TITLE_MARGIN + LINE_HEIGHT * len(title.splitlines())
    return Size(max(size.width, title_width), size.height + title_height)


def _drawing_of(figure: Figure) -> Drawing:
    match figure.content:
        case Lines() as lines:
            return LineChart(lines)
        case Bars() as bars:
            return BarChart(bars)
        case Graph() as graph:
            return GraphDrawing(graph)
        case Strips() as strips if _has_pictures(strips):
            return PictureGrid(strips)
        case Strips() as strips:
            return TextLines(strips)
    raise TypeError(f"“{figure.title}” is a table, which only a page can show.")


def _has_pictures(strips: Strips) -> bool:
    return any(isinstance(frame.content, bytes) for strip in strips.rows for frame in strip.frames)
