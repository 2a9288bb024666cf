"""An image decodes to the same floats however it was saved, or to a failure that says why not."""

import numpy as np
import pytest
from PIL import Image
from support import encoded, pixels

from fpray.core.work import Failure
from fpray.inputs.image.decoding import decode

X, _ = pixels(1)
EXIF_ORIENTATION = 0x0112
TURN_CLOCKWISE = 6


def turned(image):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = TURN_CLOCKWISE
    return encoded(image.transpose(Image.Transpose.ROTATE_90), exif=exif)


SAVES = {
    "RGB": lambda image: encoded(image.convert("RGB")),
    "RGBA": lambda image: encoded(image.convert("RGBA")),
    "LA": lambda image: encoded(image.convert("LA")),
    "palette": lambda image: encoded(image.convert("P"), "GIF"),
    "CMYK": lambda image: encoded(image.convert("CMYK"), "TIFF"),
    "16-bit": lambda image: encoded(np.asarray(image).astype(np.uint16) * 257),
    "BMP": lambda image: encoded(image, "BMP"),
    "WebP": lambda image: encoded(image, "WEBP", lossless=True),
    "EXIF": turned,
}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("channels", [1, 3])
def test_an_image_is_the_same_however_it_was_saved(save, channels):
    decoded = decode(SAVES[save](Image.fromarray(X[0])), (channels, 28, 28), "resize")
    np.testing.assert_array_equal(decoded, (X[:1] / 255).astype(np.float32).repeat(channels, 0))


def test_fitting_to_another_size():
    image = (X[0] / 255).astype(np.float32)
    np.testing.assert_array_equal(decode(X[0], (1, 32, 32), "pad")[0], np.pad(image, 2))
    np.testing.assert_array_equal(decode(X[0], (1, 28, 20), "crop")[0], image[:, 4:24])
    halved = np.asarray(Image.fromarray(X[0]).resize((14, 10), Image.Resampling.BILINEAR)) / 255
    np.testing.assert_allclose(decode(X[0], (1, 10, 14), "resize")[0], halved, atol=1 / 255)


@pytest.mark.parametrize(
    ("image", "cause"),
    [(b"text", "damaged"), (encoded(X[0])[:150], "truncated"), (X[0] * 1.0, "[0, 1]"), (X[0] * np.nan, "nan")],
    ids=["text", "cut", "range", "nan"],
)
def test_an_unreadable_image_says_why(image, cause):
    decoded = decode(image, (1, 28, 28), "resize")
    assert isinstance(decoded, Failure) and cause in decoded.cause


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: encoded(Image.new("1", (13_300, 13_300))), "more than the limit of 175,000,000"),
        (lambda: encoded(np.uint8([[[255, 255, 255, 255], [0, 0, 0, 0]]])), "nothing shows"),
        (lambda: encoded(np.int32([[-1000, 5]]), "TIFF"), "not within 16 bits"),
    ],
)
def test_an_image_that_would_be_misread_is_a_failure(make, cause):
    assert cause in decode(make(), (1, 4, 4), "resize").cause
