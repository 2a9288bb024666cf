"""A transparent image is what a viewer shows on white, and only such images change an id."""

import io

import numpy as np
import pytest
from labelling import labelled_job, planned
from PIL import Image
from support import encoded

from fpray.inputs.image.decoding import decode, is_transparent
from fpray.inputs.memory import InMemory
from fpray.inputs.source import survey
from fpray.job.experiment import plan_run
from fpray.job.file import load

RGBA = np.random.default_rng(0).integers(0, 256, (6, 7, 4), dtype=np.uint8)
RGBA[0, :, 3] = 0
PICTURE = Image.fromarray(RGBA)
OPAQUE = np.dstack([RGBA[:, :, :3], np.full((6, 7), 255, np.uint8)])
SHAPE = (3, 6, 7)

FILES = {
    "RGBA": encoded(PICTURE),
    "LA": encoded(PICTURE.convert("LA")),
    "palette": encoded(PICTURE.quantize(16)),
    "GIF": encoded(PICTURE.convert("RGB").quantize(8), "GIF", transparency=3),
    "one colour": encoded(RGBA[:, :, :3], transparency=tuple(RGBA[1, 1, :3].tolist())),
    "one grey": encoded(RGBA[:, :, 0], transparency=int(RGBA[1, 1, 0])),
    "WebP": encoded(PICTURE, "WEBP", lossless=True),
    "TIFF": encoded(PICTURE, "TIFF"),
    "a black stroke": encoded(np.eye(6, 7, dtype=np.uint8)[..., None] * np.uint8([0, 0, 0, 255])),
}
ARRAYS = {"last": RGBA, "first": RGBA.transpose(2, 0, 1), "floats": RGBA / 255}


def as_pillow_shows(content):
    picture = Image.open(io.BytesIO(content)).convert("RGBA")
    shown = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    return np.asarray(shown)[:, :, :3].transpose(2, 0, 1) / 255


@pytest.mark.parametrize("name", [*FILES, *ARRAYS])
def test_an_image_is_read_as_it_shows_on_white(name):
    stored = (FILES | ARRAYS)[name]
    expected = as_pillow_shows(FILES.get(name, FILES["RGBA"]))
    np.testing.assert_allclose(decode(stored, SHAPE, "resize"), expected, atol=1 / 255)
    assert is_transparent(stored, SHAPE)


def test_a_transparent_grey_of_16_bits():
    stored = encoded(np.uint16([[300, 13107]]), transparency=300)
    np.testing.assert_allclose(decode(stored, None, "resize"), [[[1, 0.2]]])


def test_what_is_hidden_never_reaches_the_model_even_when_resized():
    other = RGBA.copy()
    other[0, :, :3] = 0
    np.testing.assert_array_equal(*(decode(encoded(pixels), (3, 4, 4), "resize") for pixels in (RGBA, other)))


def test_a_model_of_four_channels_gets_all_four():
    np.testing.assert_allclose(decode(ARRAYS["first"], (4, 6, 7), "resize"), ARRAYS["first"] / 255, rtol=1e-6)
    assert not is_transparent(ARRAYS["first"], (4, 6, 7))


@pytest.mark.parametrize(
    ("stored", "is_marked"),
    [(RGBA, True), (FILES["RGBA"], True), (OPAQUE, False), (encoded(OPAQUE), False)],
    ids=range(4),
)
def test_only_data_with_a_transparent_pixel_has_more_in_its_id_than_its_bytes(tmp_path, stored, is_marked):
    job = labelled_job(tmp_path, "folders", [0], [0], 2)
    if isinstance(stored, bytes):
        (tmp_path / "data.folders" / "0" / "0000.png").write_bytes(stored)
    else:
        np.savez(tmp_path / "a.npz", image=stored[None])
        job["data"]["source"] = str(tmp_path / "a.npz")
    plan = planned(job).plan
    assert (plan.digests["data"] != survey(plan.source.as_opened.read([0])).digest) == is_marked

    _, lift = plan_run(load(job))
    donors = [row._replace(columns={}) for row in InMemory([stored], None).read([0])]
    assert (lift.plan.digests["data for the donors"] != survey(donors).digest) == is_marked
