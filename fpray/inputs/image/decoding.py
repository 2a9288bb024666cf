"""From an image as stored to the floats that a model takes, and back to PNG."""

import io
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from fpray.core.errors import describe
from fpray.core.work import Failure

Shape = tuple[int, int, int]
"""Channels, height, width."""
Fit = Literal["resize", "crop", "pad"]
Floats = NDArray[np.floating[Any]]

# Left to itself Pillow would also hand a file to Ghostscript.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
MAX_PIXELS = 175_000_000
"""Just under where Pillow stops. It is read from the header, before any pixel is."""
LUMA = np.array([0.299, 0.587, 0.114])


def decode(image: bytes | NDArray[Any] | Failure, shape: Shape | None, fit: Fit) -> Floats | Failure:
    """The image as float32 in [0, 1], of `shape` or else of its own (channels, height, width)."""
    if isinstance(image, Failure):
        return image
    try:
        pixels = _unit_range(_channels_last(_read(image) if isinstance(image, bytes) else image, shape))
        if shape is not None:
            pixels = _with_size(_with_channels(pixels, shape[0]), shape[1], shape[2], fit)
    except UnidentifiedImageError:
        return Failure("unreadable image: it is damaged, or in a format that Pillow doesn't read")
    except Exception as error:  # Pillow's decoders raise anything from SyntaxError to EOFError.
        return Failure(f"unreadable image: {describe(error)}")
    return np.ascontiguousarray(pixels.transpose(2, 0, 1), dtype=np.float32)


def readable(images: Iterable[Any], shape: Shape | None, fit: Fit) -> list[Floats]:
    return [found for image in images if not isinstance(found := decode(image, shape, fit), Failure)]


def to_picture(image: Floats) -> Image.Image:
    pixels = np.rint(image.clip(0, 1) * 255).astype(np.uint8).transpose(1, 2, 0)
    return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[:, :, 0])


def to_png(image: Floats) -> bytes:
    to_picture(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def _read(content: bytes) -> NDArray[Any]:
    image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width:,} x {image.height:,} pixels are more than the limit of {MAX_PIXELS:,}")
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        if not 0 <= (values := np.asarray(image)).min() <= values.max() <= 65535:
            raise ValueError(f"its values run from {values.min()} to {values.max()}, and not within 16 bits")
        return values.astype(np.uint16)
    if image.has_transparency_data:
        *colours, alpha = (low < high for low, high in image.convert("RGBA").getextrema())  # type: ignore[misc]
        if alpha and not any(colours):
            raise ValueError("it is drawn in its transparency alone. Put it on a background")
    if image.mode not in ("L", "F", "RGB"):
        image = image.convert("L" if image.mode in ("1", "LA") else "RGBA")
    return np.atleast_3d(np.asarray(image))[:, :, :3]


def _channels_last(pixels: NDArray[Any], shape: Shape | None) -> NDArray[Any]:
    if pixels.ndim == 2:
        return pixels[:, :, None]
    if pixels.shape != shape and pixels.shape[2] in (1, 3, 4):
        return pixels[:, :, :3]
    if pixels.shape == shape or pixels.shape[0] in (1, 3):
        return pixels.transpose(1, 2, 0)
    raise ValueError(f"an array of shape {pixels.shape} has neither 1 nor 3 channels")


def _unit_range(pixels: NDArray[Any]) -> Floats:
    full = {"f": 1, "b": 1}.get(pixels.dtype.kind, 65535 if pixels.dtype.str[1:] == "u2" else 255)
    low, high = pixels.min(), pixels.max()
    if not 0 <= low <= high <= full:
        raise ValueError(f"{pixels.dtype} pixels must lie in [0, {full}], but run from {low} to {high}")
    # A large photograph would take gigabytes in float64.
    return pixels / (np.float32 if pixels.size > 1 << 26 else np.float64)(full)


def _with_channels(pixels: Floats, channels: int) -> Floats:
    if pixels.shape[2] == channels:
        return pixels
    if pixels.shape[2] == 1:
        return pixels.repeat(channels, axis=2)
    if channels == 1:
        return pixels @ LUMA[:, None]
    raise ValueError(f"the model takes {channels} channels, and the image has {pixels.shape[2]}")


def _with_size(pixels: Floats, height: int, width: int, fit: Fit) -> Floats:
    rows, columns = pixels.shape[:2]
    if (rows, columns) == (height, width):
        return pixels
    if fit == "resize":
        return _resized(pixels, height, width)
    if fit == "crop":
        scale = max(height / rows, width / columns)
        pixels = _resized(pixels, round(rows * scale), round(columns * scale))
        top, left = (pixels.shape[0] - height) // 2, (pixels.shape[1] - width) // 2
        return pixels[top : top + height, left : left + width]
    if (scale := min(height / rows, width / columns)) < 1:
        pixels = _resized(pixels, max(1, round(rows * scale)), max(1, round(columns * scale)))
    tall, wide = height - pixels.shape[0], width - pixels.shape[1]
    return np.pad(pixels, ((tall // 2, tall - tall // 2), (wide // 2, wide - wide // 2), (0, 0)))


def _resized(pixels: Floats, height: int, width: int) -> Floats:
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in pixels.transpose(2, 0, 1))
    return np.stack([np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes], axis=2)
