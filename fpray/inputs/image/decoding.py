"""From an image as stored to the floats that a model takes, and back to PNG.

An `image` is (channels, height, width), as torch has it. `pixels` are (height, width, channels), as Pillow has them.
"""

import io
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fpray.core.errors import describe
from fpray.core.work import Failure

Shape = tuple[int, int, int]
"""Channels, height, width."""
Fit = Literal["resize", "crop", "pad"]
Floats = NDArray[np.floating[Any]]
StoredImage = bytes | NDArray[Any] | Failure
"""The bytes of an image file, an array, or the reason why the source has neither."""

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
"""Left to itself, Pillow would also hand a file to Ghostscript."""
MAX_PIXELS = 175_000_000
"""Just under where Pillow stops. It is read from the header, before any pixel is."""
MOST_VALUES_IN_FLOAT64 = 2**26
"""A larger photograph would take gigabytes in float64."""
WHITE_IN_8_BITS = 255
WHITE_IN_16_BITS = 65535
LUMA = np.array([0.299, 0.587, 0.114])
"""How much red, green and blue count in grey."""

# Numbers of channels.
GREY = 1
RGB = 3
RGBA = 4

TURNING_ORIENTATIONS = range(2, 9)
"""The values of EXIF's tag that rotate or mirror an image."""


class StoredFrame(NamedTuple):
    """What an image's header says of it."""

    size: tuple[int, int]
    """Height and width, before any rotation."""
    is_turned: bool = False


def decode(stored: StoredImage, shape: Shape | None, fit: Fit) -> Floats | Failure:
    """Gives the image as float32 in [0, 1], of `shape` or else of its own (channels, height, width)."""
    if isinstance(stored, Failure):
        return stored
    try:
        array, alpha = _read_file(stored) if isinstance(stored, bytes) else (stored, _alpha(stored, shape))
        pixels = _in_unit_range(_channels_last(array, shape))
        if alpha is not None:
            pixels = _on_white(pixels, _in_unit_range(alpha))
        if shape is not None:
            channels, height, width = shape
            pixels = _with_channels(pixels, channels)
            pixels = _with_size(pixels, height, width, fit)
    except UnidentifiedImageError:
        return Failure("unreadable image: it is damaged, or in a format that Pillow doesn't read")
    except Exception as error:  # Pillow's decoders raise anything from SyntaxError to EOFError.
        return Failure(f"unreadable image: {describe(error)}")
    return np.ascontiguousarray(pixels.transpose(2, 0, 1), dtype=np.float32)


def readable(stored_images: Iterable[StoredImage], shape: Shape | None, fit: Fit) -> list[Floats]:
    """Decodes these images, and leaves out those that can't be."""
    results = (decode(stored, shape, fit) for stored in stored_images)
    return [image for image in results if not isinstance(image, Failure)]


def stored_frame(stored: StoredImage, shape: Shape | None) -> StoredFrame | None:
    """Gives the frame of an image that is to be decoded for this `shape`, or None if it can't be read."""
    if isinstance(stored, Failure):
        return None
    try:
        if not isinstance(stored, bytes):
            height, width, _ = _channels_last(stored, shape).shape
            return StoredFrame((height, width))
        picture = Image.open(io.BytesIO(stored), formats=FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            return None
        return StoredFrame((picture.height, picture.width), is_turned(picture))
    except Exception:  # `decode` says why.
        return None


def is_transparent(stored: object, shape: Shape | None) -> bool:
    """Is this input an image with any pixel that is not opaque? Only a file that could have one is decoded."""
    if isinstance(stored, np.ndarray):
        return _alpha(stored, shape) is not None
    if not isinstance(stored, bytes):
        return False
    try:
        return _file_alpha(_opened(stored)) is not None
    except Exception:  # `decode` says why.
        return False


def is_turned(picture: Image.Image) -> bool:
    """Does its EXIF tag rotate or mirror it?"""
    return picture.getexif().get(ExifTags.Base.Orientation) in TURNING_ORIENTATIONS


def to_picture(image: Floats) -> Image.Image:
    """Makes a picture of 8 bits. Of an image that is not RGB, it shows the first channel."""
    levels = np.rint(image.clip(0, 1) * WHITE_IN_8_BITS).astype(np.uint8)
    if len(levels) == RGB:
        return Image.fromarray(levels.transpose(1, 2, 0))
    return Image.fromarray(levels[0])


def to_png(image: Floats) -> bytes:
    """Gives the bytes of a PNG file of the image."""
    buffer = io.BytesIO()
    to_picture(image).save(buffer, "PNG")
    return buffer.getvalue()


def _opened(content: bytes) -> Image.Image:
    picture = Image.open(io.BytesIO(content), formats=FORMATS)
    if picture.width * picture.height > MAX_PIXELS:
        raise ValueError(f"{picture.width:,} x {picture.height:,} pixels are more than the limit of {MAX_PIXELS:,}")
    return picture


def _read_file(content: bytes) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The pixels of an image file, upright and grey or RGB, and their alpha unless it is opaque."""
    picture = _opened(content)
    ImageOps.exif_transpose(picture, in_place=True)
    alpha = _file_alpha(picture)
    if _is_deep(picture):
        return _in_16_bits(np.asarray(picture)), alpha

    if picture.mode in ("1", "LA"):
        picture = picture.convert("L")
    elif picture.mode not in ("L", "F", "RGB"):
        picture = picture.convert("RGBA")
    return np.atleast_3d(np.asarray(picture))[:, :, :RGB], alpha


def _is_deep(picture: Image.Image) -> bool:
    """These are Pillow's modes for integers of more than 8 bits."""
    return picture.mode.startswith("I")


def _file_alpha(picture: Image.Image) -> NDArray[Any] | None:
    """(height, width, 1), from a channel, a palette or one transparent colour. None if the picture is opaque."""
    if not picture.has_transparency_data:
        return None
    if _is_deep(picture):  # Pillow would cut its values to 8 bits first.
        alpha = np.asarray(picture) != picture.info["transparency"]
    else:
        alpha = np.asarray(picture.convert("RGBA").getchannel("A"))
    return alpha[:, :, None] if alpha.min() < _white(alpha.dtype) else None


def _in_16_bits(pixels: NDArray[Any]) -> NDArray[np.uint16]:
    low, high = pixels.min(), pixels.max()
    if low < 0 or high > WHITE_IN_16_BITS:
        raise ValueError(f"its values run from {low} to {high}, and not within 16 bits")
    return pixels.astype(np.uint16)


def _channels_last(array: NDArray[Any], shape: Shape | None) -> NDArray[Any]:
    """An array may have its channels first, last or not at all. One of just the model's `shape` has them first."""
    if array.ndim == 2:
        return array[:, :, None]
    if array.shape == shape:
        return array.transpose(1, 2, 0)
    if array.shape[2] in (GREY, RGB, RGBA):
        return array[:, :, :RGB]
    if array.shape[0] in (GREY, RGB, RGBA):
        return array.transpose(1, 2, 0)[:, :, :RGB]
    raise ValueError(f"an array of shape {array.shape} has not 1, 3 or 4 channels")


def _alpha(array: NDArray[Any], shape: Shape | None) -> NDArray[Any] | None:
    """The channel that `_channels_last` leaves out, as (height, width, 1). None if the image is opaque."""
    if array.ndim != 3 or array.shape == shape or array.dtype.kind not in "biuf":
        return None
    if array.shape[2] not in (GREY, RGB, RGBA):
        array = array.transpose(1, 2, 0)
    if array.shape[2] != RGBA:
        return None
    alpha = array[:, :, RGB:]
    return alpha if (alpha < _white(array.dtype)).any() else None


def _on_white(pixels: Floats, alpha: Floats) -> Floats:
    """The image as a viewer shows it."""
    shown = 1 - alpha * (1 - pixels)
    if shown.min() == 1:
        raise ValueError("all of it is white or transparent, so nothing shows on white. Put it on a background")
    return shown


def _in_unit_range(pixels: NDArray[Any]) -> Floats:
    white = _white(pixels.dtype)
    low, high = pixels.min(), pixels.max()
    if not 0 <= low <= high <= white:  # NaN fails this too.
        raise ValueError(f"{pixels.dtype} pixels must lie in [0, {white}], but run from {low} to {high}")
    precision = np.float32 if pixels.size > MOST_VALUES_IN_FLOAT64 else np.float64
    return pixels / precision(white)


def _white(dtype: np.dtype[Any]) -> int:
    if issubclass(dtype.type, np.floating | np.bool_):
        return 1
    if dtype.type is np.uint16:
        return WHITE_IN_16_BITS
    return WHITE_IN_8_BITS


def _with_channels(pixels: Floats, channels: int) -> Floats:
    stored_channels = pixels.shape[2]
    if stored_channels == channels:
        return pixels
    if stored_channels == GREY:
        return pixels.repeat(channels, axis=2)
    if channels == GREY:
        return pixels @ LUMA[:, None]
    raise ValueError(f"the model takes {channels} channels, and the image has {stored_channels}")


def _with_size(pixels: Floats, height: int, width: int, fit: Fit) -> Floats:
    if pixels.shape[:2] == (height, width):
        return pixels
    if fit == "resize":
        return _resized(pixels, height, width)
    if fit == "crop":
        return _cropped(pixels, height, width)
    return _padded(pixels, height, width)


def _resized(pixels: Floats, height: int, width: int) -> Floats:
    """Pillow resizes floats only one channel at a time."""
    channels = []
    for channel in pixels.transpose(2, 0, 1):
        picture = Image.fromarray(channel.astype(np.float32))
        channels.append(np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR)))
    return np.stack(channels, axis=2)


def _cropped(pixels: Floats, height: int, width: int) -> Floats:
    """Scales the image until it just covers the frame, and keeps its middle."""
    rows, columns = pixels.shape[:2]
    scale = max(height / rows, width / columns)
    pixels = _resized(pixels, round(rows * scale), round(columns * scale))
    top = (pixels.shape[0] - height) // 2
    left = (pixels.shape[1] - width) // 2
    return pixels[top : top + height, left : left + width]


def _padded(pixels: Floats, height: int, width: int) -> Floats:
    """Shrinks the image if it doesn't fit the frame, and centres it on black."""
    rows, columns = pixels.shape[:2]
    scale = min(height / rows, width / columns)
    if scale < 1:
        rows = max(1, round(rows * scale))
        columns = max(1, round(columns * scale))
        pixels = _resized(pixels, rows, columns)
    top = (height - rows) // 2
    left = (width - columns) // 2
    bottom = height - rows - top
    right = width - columns - left
    return np.pad(pixels, ((top, bottom), (left, right), (0, 0)))
