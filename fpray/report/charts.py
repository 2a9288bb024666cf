"""Line charts and bar charts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter, MaxNLocator, PercentFormatter, StrMethodFormatter
from numpy.typing import NDArray

from fpray.families.pictures import Bars, Lines, Panel, Series
from fpray.recursion.loop import Outcome
from fpray.report.drawing import COLOURS, GREY, Size
from fpray.report.legends import NAME_WIDTH, draw_legend, short_names

MARKERS = "os^Dv*P"
MARKERS_PER_LINE = 12
X_TICKS = 6
SHARE_LIMITS = (-0.03, 1.03)
"""A little beyond 0 and 1, so that a line along either is seen whole."""
MINOR_LABEL_DECADES = (1, 0.4)
"""On a logarithmic axis that spans no more than the first, some minor ticks get labels. With the second, all do."""

HATCHINGS = {
    Outcome.FIXED_POINT: "",
    Outcome.UNCHANGED: "//",
    Outcome.EMPTY: "..",
    Outcome.CYCLE: "xx",
    Outcome.DIVERGED: "\\\\",
    Outcome.ERROR: "",
    Outcome.STEP_LIMIT: "||",
    Outcome.LEFT_OUT: "--",
}
"""In the order in which the outcomes are stacked and get their colours."""
BAR_THICKNESS = 0.7
"""As a share of the distance between bars."""


@dataclass(frozen=True)
class LineChart:
    """Panels of lines, side by side."""

    # In inches.
    PANEL_WIDTH: ClassVar = 4.6
    PANEL_HEIGHT: ClassVar = 2.8
    LEGEND_HEIGHT_PER_SERIES: ClassVar = 0.1

    lines: Lines

    def size(self) -> Size:
        panels = self.lines.panels
        most_series = max(len(panel.series) for panel in panels)
        return Size(self.PANEL_WIDTH * len(panels), self.PANEL_HEIGHT + self.LEGEND_HEIGHT_PER_SERIES * most_series)

    def draw(self, area: SubFigure, width: float) -> None:
        all_axes = area.subplots(1, len(self.lines.panels), squeeze=False)
        for axes, panel in zip(all_axes.flat, self.lines.panels, strict=True):
            _draw_panel(axes, panel)


def _draw_panel(axes: Axes, panel: Panel) -> None:
    log_x = panel.scale == "loglog"
    log_y = panel.scale in ("log", "loglog")

    handles = {}
    for series, colour, marker in zip(panel.series, COLOURS, MARKERS, strict=False):
        handles[series.name] = _draw_series(axes, series, colour, marker, log_x, log_y)
    for position, name in panel.marks:
        handles[name] = axes.axvline(position, color=GREY, linestyle=":")

    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    _scale_axes(axes, panel, log_x, log_y)
    named = {name: handle for name, handle in handles.items() if name}
    if named:
        draw_legend(axes, named)


def _draw_series(axes: Axes, series: Series, colour: str, marker: str, log_x: bool, log_y: bool) -> Line2D:
    """Draw a line with its band and its bound, and return the line."""
    x = _drawable(series.x, log_x)
    y = _drawable(series.y, log_y)
    style = "steps-post" if log_x else "default"
    spacing = max(1, len(x) // MARKERS_PER_LINE)
    (line,) = axes.plot(
        x, y, linewidth=1.5, drawstyle=style, color=colour, marker=marker, markersize=4, markevery=spacing
    )
    if series.low:
        low = _drawable(series.low, log_y)
        high = _drawable(series.high, log_y)
        axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    bound = _drawable(series.bound, log_y)
    axes.plot(x[: len(bound)], bound, "--", color=colour, linewidth=1, drawstyle=style)
    return line


def _drawable(values: Sequence[float | None], log: bool) -> NDArray[np.float64]:
    """The values, with NaN, which leaves a gap, for those that the axis has no place for."""
    numbers = np.array(values, float)
    has_place = np.isfinite(numbers)
    if log:
        has_place &= numbers > 0
    return np.where(has_place, numbers, np.nan)


def _scale_axes(axes: Axes, panel: Panel, log_x: bool, log_y: bool) -> None:
    # A logarithmic axis needs at least one value to span.
    has_positive_y = any(np.isfinite(_drawable(series.y, log=True)).any() for series in panel.series)
    if log_y and has_positive_y:
        axes.set(yscale="log", xscale="log" if log_x else "linear")
        _label_without_powers(axes.yaxis)
        if log_x:
            _label_without_powers(axes.xaxis)
    elif panel.scale == "share":
        axes.set_ylim(SHARE_LIMITS)
    else:
        axes.set_ylim(bottom=0)
    if not log_x:
        axes.xaxis.set_major_locator(MaxNLocator(X_TICKS, integer=True))


def _label_without_powers(axis: Axis) -> None:
    """A logarithmic axis writes its powers of ten as formulas, and a sheet doesn't parse formulas."""
    axis.set_major_formatter(StrMethodFormatter("{x:.3g}"))
    axis.set_minor_formatter(LogFormatter(minor_thresholds=MINOR_LABEL_DECADES))


@dataclass(frozen=True)
class BarChart:
    """A horizontal bar for each experiment, divided among the outcomes."""

    # In inches.
    AXES_WIDTH: ClassVar = 4
    WIDTH_PER_CHARACTER: ClassVar = 0.07
    LEGEND_AND_AXIS_HEIGHT: ClassVar = 1.1
    HEIGHT_PER_BAR: ClassVar = 0.3

    bars: Bars

    def size(self) -> Size:
        names = short_names(self.bars.shares)
        longest_line = min(NAME_WIDTH, max(map(len, names)))
        width = self.AXES_WIDTH + self.WIDTH_PER_CHARACTER * longest_line
        height = self.LEGEND_AND_AXIS_HEIGHT + self.HEIGHT_PER_BAR * len(names)
        return Size(width, height)

    def draw(self, area: SubFigure, width: float) -> None:
        axes = area.subplots()
        n_bars = len(self.bars.shares)
        left = np.zeros(n_bars)
        handles = {}
        for (outcome, hatch), colour in zip(HATCHINGS.items(), (*COLOURS, GREY), strict=True):
            shares = np.array([parts.get(outcome, 0) for parts in self.bars.shares.values()])
            if not shares.any():
                continue
            handles[outcome.value] = axes.barh(
                range(n_bars), shares, BAR_THICKNESS, left, color=colour, hatch=hatch, edgecolor="white", linewidth=0
            )
            left = left + shares

        axes.set_yticks(range(n_bars), short_names(self.bars.shares))
        first_on_top = (n_bars - 0.5, -0.5)
        axes.set(xlim=(0, 1), ylim=first_on_top, xlabel="share of inputs")
        axes.xaxis.set_major_formatter(PercentFormatter(xmax=1))
        draw_legend(axes, handles)
