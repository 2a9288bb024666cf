"""A masked image for people to look at. It is made from what a run stores, so it needs neither torch nor the data."""

import io
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fpray.core.rows import Integers

BLUE = np.array([0, 114, 178])
WHITE = np.full(3, 255)
BLACK = np.zeros(3)
TINT_SHARE = 0.45
BASELINE_SHARE = 0.55


def tinted_png(
    snapshot: tuple[bytes, bytes] | None,
    segments: Integers,
    first_mask: Sequence[bool],
    mask: Sequence[bool],
    longest_side: int | None,
) -> bytes:
    """The image under `mask`, with what has been removed since `first_mask` tinted blue.

    `snapshot` is the image and its baseline as PNG. Without one, what is left is white on black.
    """
    image, baseline = (WHITE, BLACK) if snapshot is None else map(_rgb, snapshot)
    is_kept = np.array(mask)[segments, None]
    was_there = np.array(first_mask)[segments, None]
    background = np.where(was_there, BASELINE_SHARE * baseline + TINT_SHARE * BLUE, baseline)
    picture = Image.fromarray(np.where(is_kept, image, background).astype(np.uint8))
    if longest_side:
        picture.thumbnail((longest_side, longest_side))
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()


@lru_cache(maxsize=2)
def _rgb(png: bytes) -> NDArray[np.uint8]:
    """Every frame of a strip has the same image and baseline."""
    return np.asarray(Image.open(io.BytesIO(png), formats=["PNG"]).convert("RGB"))
