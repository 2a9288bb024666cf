"""A graph of pictures in which each has one successor: where its nodes go, and how it is drawn.

Lengths are in nodes: a leaf takes a width of 1. y grows downwards.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from fpray.families.pictures import Frame, Graph
from fpray.report.drawing import MARKED, Size, pixels_of

INCHES_PER_NODE = 0.6
ROW_WIDTH = 12
"""A component that would reach beyond this starts a new row."""
ROW_GAP = 1.6
TREE_GAP = 0.4
LEVEL_HEIGHT = 1.5
X_MARGIN = 0.6
Y_MARGIN = 0.8

# From a node's centre.
PICTURE_EDGE = 0.4
CAPTION_CORNER = 0.38
OUTLINE = 0.43

ARC_BEND = 0.5
"""It is divided by an arc's length, so that long arcs rise no higher than short ones."""
ARROW = {"arrowstyle": "-|>", "color": "#444444", "shrinkA": 0, "shrinkB": 0}
CAPTION_BOX = {"facecolor": "black", "linewidth": 0, "pad": 0.5}


class Centre(NamedTuple):
    """Where a node is drawn."""

    x: float
    y: float


def lay_out(successors: Sequence[int]) -> dict[int, Centre]:
    """Each cycle goes in a line, with the trees that lead into it below. Components fill the page like words."""
    on_cycle = _nodes_on_cycles(successors)
    children = _children(successors, on_cycle)
    centres: dict[int, Centre] = {}
    left = top = 0.0
    for node in sorted(on_cycle):
        if node in centres:
            continue
        component, width = _lay_out_component(node, successors, children)
        if left > 0 and left + width > ROW_WIDTH:
            left = 0.0
            top = max(centre.y for centre in centres.values()) + ROW_GAP
        for member, centre in component.items():
            centres[member] = Centre(left + centre.x, top + centre.y)
        left += width
    return centres


def _nodes_on_cycles(successors: Sequence[int]) -> set[int]:
    """After as many hops as there are nodes, every path is on its cycle."""
    reached = set(range(len(successors)))
    for _ in successors:
        reached = {successors[node] for node in reached}
    return reached


def _children(successors: Sequence[int], on_cycle: Collection[int]) -> list[list[int]]:
    """For each node, those that lead to it from outside a cycle."""
    children: list[list[int]] = [[] for _ in successors]
    for node, successor in enumerate(successors):
        if node not in on_cycle:
            children[successor].append(node)
    return children


def _lay_out_component(
    first: int, successors: Sequence[int], children: list[list[int]]
) -> tuple[dict[int, Centre], float]:
    """The cycle through `first` with its trees, placed from the origin, and the width that they take."""
    centres: dict[int, Centre] = {}

    def lay_out_tree(root: int, left: float, depth: int) -> float:
        """Centre the root above its children, and return the tree's right edge."""
        right = left
        for child in children[root]:
            right = lay_out_tree(child, right, depth + 1)
        right = max(right, left + 1)
        centres[root] = Centre((left + right - 1) / 2, LEVEL_HEIGHT * depth)
        return right

    width = 0.0
    node = first
    while node not in centres:
        width = lay_out_tree(node, width, depth=0) + TREE_GAP
        node = successors[node]
    return centres, width


class GraphDrawing:
    """Each node's picture, with an arrow to its successor."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.centres = lay_out(graph.successors)
        self.rightmost = max(centre.x for centre in self.centres.values())
        self.lowest = max(centre.y for centre in self.centres.values())

    def size(self) -> Size:
        width = self.rightmost + 2 * X_MARGIN
        height = self.lowest + 2 * Y_MARGIN
        return Size(INCHES_PER_NODE * width, INCHES_PER_NODE * height)

    def draw(self, area: SubFigure, width: float) -> None:
        axes = area.subplots()
        for node, (frame, successor) in enumerate(zip(self.graph.nodes, self.graph.successors, strict=True)):
            _draw_node(axes, frame, self.centres[node])
            if successor != node:
                _draw_arrow(axes, self.centres[node], self.centres[successor])
        axes.set(xlim=(-X_MARGIN, self.rightmost + X_MARGIN), ylim=(self.lowest + Y_MARGIN, -Y_MARGIN), aspect="equal")
        axes.set_axis_off()


def _draw_node(axes: Axes, frame: Frame, centre: Centre) -> None:
    assert isinstance(frame.content, bytes)
    x, y = centre
    extent = (x - PICTURE_EDGE, x + PICTURE_EDGE, y + PICTURE_EDGE, y - PICTURE_EDGE)
    axes.imshow(pixels_of(frame.content), extent=extent, interpolation="nearest")

    top_right = (x + CAPTION_CORNER, y - CAPTION_CORNER)
    axes.text(*top_right, frame.caption, color="white", size=6, ha="right", va="top", bbox=CAPTION_BOX)
    if frame.marked:
        left, right = x - OUTLINE, x + OUTLINE
        top, bottom = y - OUTLINE, y + OUTLINE
        axes.fill([left, right, right, left], [top, top, bottom, bottom], fill=False, edgecolor=MARKED, linewidth=2)


def _draw_arrow(axes: Axes, start: Centre, end: Centre) -> None:
    bend = 0.0
    if end.y < start.y:  # Straight up a tree.
        tail = (start.x, start.y - OUTLINE)
        head = (end.x, end.y + OUTLINE)
    else:  # Along a cycle: forwards above the pictures, and back below them.
        offset = -OUTLINE if end.x > start.x else OUTLINE
        tail = (start.x, start.y + offset)
        head = (end.x, end.y + offset)
        bend = -ARC_BEND / abs(end.x - start.x)
    axes.annotate("", head, tail, arrowprops=ARROW | {"connectionstyle": f"arc3,rad={bend}"})
