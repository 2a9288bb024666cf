"""Lines, bars and graphs on matplotlib's axes, in colours that colour-blind readers can tell apart."""

import io
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import LogFormatter, MaxNLocator, PercentFormatter, StrMethodFormatter
from PIL import Image

from fpray.core.printable import printable
from fpray.families.pictures import Bars, Graph, Panel

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000", "#56B4E9")
"""Okabe and Ito's. Nothing is told by colour alone: lines also have markers, and bars hatching."""
MARKERS = "os^Dv*P"
OUTCOMES = {
    "fixed_point": "",
    "unchanged": "//",
    "empty": "..",
    "cycle": "xx",
    "diverged": "\\\\",
    "error": "",
    "step_limit": "||",
}
MARK, LONGEST_NAME, GRAPH_WIDTH = "#D55E00", 48, 12


def short(names: Iterable[str]) -> list[str]:
    """Long names lose the words that they all share, and wrap."""
    words = [printable(name).split(" ") for name in names]
    shared = (
        set(words[0]).intersection(*words)
        if len(words) > 1 and max(map(len, map(" ".join, words))) > LONGEST_NAME
        else set()
    )
    return [
        textwrap.fill(" ".join(word for word in own if word not in shared) or " ".join(own), LONGEST_NAME, max_lines=4)
        for own in words
    ]


def _floats(values: Sequence[float | None], positive: bool) -> Any:
    found = np.array(values, float)
    return np.where(np.isfinite(found) & ((found > 0) | (not positive)), found, np.nan)


def draw_panel(axes: Any, panel: Panel) -> None:
    handles, log = {}, panel.scale.startswith("log")
    style = "steps-post" if panel.scale == "loglog" else "default"
    for line, colour, marker in zip(panel.series, COLOURS, MARKERS, strict=False):
        x, y = _floats(line.x, panel.scale == "loglog"), _floats(line.y, log)
        options = {"color": colour, "marker": marker, "markersize": 4, "markevery": max(1, len(x) // 12)}
        (handles[line.name],) = axes.plot(x, y, linewidth=1.5, drawstyle=style, **options)
        if line.low:
            axes.fill_between(x, _floats(line.low, log), _floats(line.high, log), color=colour, alpha=0.15, linewidth=0)
        axes.plot(x[: len(line.bound)], _floats(line.bound, log), "--", color=colour, linewidth=1, drawstyle=style)
    for at, name in panel.marks:
        handles[name] = axes.axvline(at, color="#555555", linestyle=":")
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    if log and any(np.isfinite(_floats(line.y, True)).any() for line in panel.series):
        axes.set(yscale="log", xscale="log" if panel.scale == "loglog" else "linear")
        for axis in (axes.yaxis, axes.xaxis)[: 1 + (panel.scale == "loglog")]:
            axis.set(
                major_formatter=StrMethodFormatter("{x:.3g}"), minor_formatter=LogFormatter(minor_thresholds=(1, 0.4))
            )
    else:
        axes.set_ylim((-0.03, 1.03) if panel.scale == "share" else (0, None))
    if panel.scale != "loglog":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if named := {name: handle for name, handle in handles.items() if name}:
        _legend(axes, named)


def _legend(axes: Any, handles: dict[str, Any]) -> None:
    names = [f"\u200b{name}" if name.startswith("_") else name for name in short(handles)]
    columns = max(1, 44 // (6 + max(map(len, names))))
    axes.legend(
        handles.values(), names, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, borderpad=0
    )


def draw_bars(axes: Any, bars: Bars) -> None:
    left, handles = np.zeros(len(bars.shares)), {}
    for (outcome, hatch), colour in zip(OUTCOMES.items(), COLOURS, strict=True):
        if (shares := np.array([parts.get(outcome, 0) for parts in bars.shares.values()])).any():
            drawn = axes.barh(
                range(len(left)), shares, 0.7, left, color=colour, hatch=hatch, edgecolor="white", linewidth=0
            )
            handles[outcome], left = drawn, left + shares
    axes.set_yticks(range(len(left)), short(bars.shares))
    axes.set(xlim=(0, 1), ylim=(len(left) - 0.5, -0.5), xlabel="share of inputs")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _legend(axes, handles)


def place(successors: Sequence[int]) -> dict[int, tuple[float, float]]:
    """Each cycle in a line, with the trees that lead into it below. Components fill the page like words."""
    ends = list(range(len(successors)))
    for _ in successors:
        ends = [successors[node] for node in ends]
    on_cycle, places = set(ends), dict[int, tuple[float, float]]()
    x = top = bottom = 0.0

    def grow(node: int, left: float, depth: int, own: dict[int, tuple[float, float]]) -> float:
        right = left
        for child in (c for c, successor in enumerate(successors) if successor == node and c not in on_cycle):
            right = grow(child, right, depth + 1, own)
        right = max(right, left + 1)
        own[node] = ((left + right - 1) / 2, 1.5 * depth)
        return right

    for node in sorted(on_cycle):
        own, width = dict[int, tuple[float, float]](), 0.0
        while node not in places and node not in own:
            width, node = grow(node, width, 0, own) + 0.4, successors[node]
        if x and x + width > GRAPH_WIDTH:
            x, top = 0, bottom + 1.6
        places |= {n: (x + across, top + down) for n, (across, down) in own.items()}
        x, bottom = x + width, max(down for _, down in places.values())
    return places


def draw_graph(axes: Any, graph: Graph) -> None:
    places = place(graph.successors)
    for node, (frame, successor) in enumerate(zip(graph.nodes, graph.successors, strict=True)):
        (x, y), (to_x, to_y) = places[node], places[successor]
        assert isinstance(frame.content, bytes)
        axes.imshow(picture(frame.content), extent=(x - 0.4, x + 0.4, y + 0.4, y - 0.4), interpolation="nearest")
        axes.text(
            x + 0.38,
            y - 0.38,
            frame.caption,
            color="white",
            size=6,
            ha="right",
            va="top",
            bbox={"fc": "black", "lw": 0, "pad": 0.5},
        )
        if frame.marked:
            axes.fill(
                x + np.array([-1, 1, 1, -1]) * 0.43, y + np.array([-1, -1, 1, 1]) * 0.43, fill=False, ec=MARK, lw=2
            )
        if successor != node:
            side = -0.43 if to_y < y or to_x > x else 0.43
            ends = (to_x, to_y + 0.43 if to_y < y else to_y + side), (x, y + side)
            bend = 0 if to_y < y else -0.5 / abs(to_x - x)
            arrow = {
                "arrowstyle": "-|>",
                "color": "#444444",
                "shrinkA": 0,
                "shrinkB": 0,
                "connectionstyle": f"arc3,rad={bend}",
            }
            axes.annotate("", *ends, arrowprops=arrow)
    width, height = (max(values) for values in zip(*places.values(), strict=True))
    axes.set(xlim=(-0.6, width + 0.6), ylim=(height + 0.8, -0.8), aspect="equal")
    axes.set_axis_off()


def picture(png: bytes) -> Any:
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))
