"""What all drawings share: how a sheet asks for one, and colours that colour-blind readers can tell apart."""

import io
from typing import NamedTuple, Protocol

import numpy as np
from matplotlib.figure import SubFigure
from numpy.typing import NDArray
from PIL import Image

BLUE = "#0072B2"
VERMILION = "#D55E00"
COLOURS = (BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", "#000000", "#56B4E9")
"""Okabe and Ito's. Nothing is told by colour alone: lines also have markers, and bars hatching."""
MARKED = VERMILION
"""The colour of a frame that the reader should look at first."""
GREY = "#555555"

LINE_HEIGHT = 0.17
"""Of the sheet's text, in inches."""
CHARACTER_WIDTH = 0.0752
"""Of the sheet's text in a monospaced font, in inches."""


class Size(NamedTuple):
    """The room that a drawing needs, in inches."""

    width: float
    height: float


class Drawing(Protocol):
    """The content of one figure, as matplotlib draws it."""

    def size(self) -> Size:
        """The room that it needs, without a title."""

    def draw(self, area: SubFigure, width: float) -> None:
        """Draw it in an area of this width, in inches, which may be more than it needs."""


def pixels_of(png: bytes) -> NDArray[np.uint8]:
    """A PNG as an array of (height, width, 3)."""
    image = Image.open(io.BytesIO(png), formats=["PNG"])
    return np.asarray(image.convert("RGB"))
