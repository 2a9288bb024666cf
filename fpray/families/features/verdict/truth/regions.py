"""The truth of an image: from a mask or boxes to pixels of the stored image, and on to those that the model sees.

What is wrong with a cell is a `ValueError`, whose words follow the input's name.
"""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fpray.core.errors import describe
from fpray.core.rows import Mask
from fpray.core.work import Failure
from fpray.families.features.verdict_settings import BoxFormat
from fpray.inputs.image.decoding import FORMATS, MAX_PIXELS, WHITE_IN_8_BITS, is_turned
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.memory import as_array

Size = tuple[int, int]
"""Height and width."""
NUMBERS_IN_BOX = 4
OVERHANG = 1
"""How many pixels a box may reach past its image, as rounding leaves some."""
TIE_TOLERANCE = 1e-4
MOST_VALUES_IN_MESSAGE = 5


def of_mask(cell: Any, size: Size) -> Mask | None:
    """From the bytes of an image file, Hugging Face's struct of them, or an array."""
    if isinstance(cell, Mapping):
        if not cell.get("bytes"):
            raise ValueError("its mask is a struct without image bytes")
        cell = cell["bytes"]
    values = _read_file(cell) if isinstance(cell, bytes) else as_array(cell)
    if values.size == 0:
        return None
    if values.dtype.kind not in "biuf":
        raise ValueError("its mask is neither the bytes of an image file nor an array of numbers")
    if values.shape not in (size, (1, *size), (*size, 1)):
        raise ValueError(f"its mask has the shape {values.shape}, and the stored image's (height, width) is {size}")

    is_marked = values != 0
    marks = values[is_marked]
    if not (marks == 1).all() and not (marks.astype(float) == WHITE_IN_8_BITS).all():
        some = ", ".join(map(str, np.unique(values)[:MOST_VALUES_IN_MESSAGE]))
        raise ValueError(f"its mask has values such as {some}. A mask holds only 0 and 1, or only 0 and 255")
    return is_marked.reshape(size)


def _read_file(content: bytes) -> NDArray[Any]:
    try:
        picture = Image.open(io.BytesIO(content), formats=FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
        turned = is_turned(picture)
        picture.load()
    except Exception as error:  # Pillow's decoders raise anything from SyntaxError to EOFError.
        raise ValueError(f"its mask can't be read: {describe(error)}") from error
    if turned:
        raise ValueError("its mask has an EXIF rotation. Save it upright")
    if len(picture.getbands()) == 1 and picture.mode != "P":
        return np.asarray(picture)

    red, green, blue, alpha = np.asarray(picture.convert("RGBA")).transpose(2, 0, 1)
    if (red != green).any() or (red != blue).any() or (alpha != WHITE_IN_8_BITS).any():
        raise ValueError("its mask has colours or transparency. Save it in black and white")
    return red


def of_boxes(cell: Any, box_format: BoxFormat, size: Size) -> Mask:
    """The pixels whose centres lie in any box. The cell is one box, or a list of them."""
    height, width = size
    rows = np.arange(height) + 0.5
    columns = np.arange(width) + 0.5
    marked = np.zeros(size, bool)
    for box in _boxes(cell):
        left, top, right, bottom = _corners(box, box_format, size)
        marked |= np.outer((top <= rows) & (rows < bottom), (left <= columns) & (columns < right))
    return marked


def _boxes(cell: Any) -> NDArray[np.float64]:
    complaint = "its boxes are not a list of four numbers, or a list of such lists"
    try:
        numbers = np.asarray(cell, np.float64)
    except (TypeError, ValueError):
        raise ValueError(complaint) from None
    if numbers.size and (numbers.ndim not in (1, 2) or numbers.shape[-1] != NUMBERS_IN_BOX):
        raise ValueError(complaint)
    if not np.isfinite(numbers).all():
        raise ValueError(complaint)
    return numbers.reshape(-1, NUMBERS_IN_BOX)


def _corners(box: NDArray[np.float64], box_format: BoxFormat, size: Size) -> tuple[float, float, float, float]:
    height, width = size
    left, top, right, bottom = box
    if box_format == "xywh":
        right += left
        bottom += top

    named = f"its box [{', '.join(f'{number:g}' for number in box)}]"
    if box.max() <= 1 and (box % 1).any():
        raise ValueError(f"{named} seems to be in shares of the image. Give it in pixels")
    if right <= left or bottom <= top:
        raise ValueError(f"as `{box_format}`, {named} has no area. Check `format`")
    if min(left, top) < -OVERHANG or right > width + OVERHANG or bottom > height + OVERHANG:
        raise ValueError(
            f"as `{box_format}`, {named} reaches past the stored image, which is {width} wide and {height} high. "
            "Check `format`"
        )
    return left, top, right, bottom


def as_the_model_sees(marked: Mask, medium: ImageMedium) -> Mask:
    """After the image's own resizing and cropping: the pixels that are made more of marked ones than of others.

    Both sides go through it, so that a border which the preprocessing adds is in neither, whatever its colour.
    """
    inside = medium.decode(marked.astype(np.float32))
    outside = medium.decode((~marked).astype(np.float32))
    assert not isinstance(inside, Failure) and not isinstance(outside, Failure)
    return (inside - outside).mean(0) > TIE_TOLERANCE
