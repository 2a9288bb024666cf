"""A chance mask keeps as many live features as the real one, and its shape as far as it can."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fpray.inputs.cutting import Cutting
from fpray.inputs.image.medium import ImageMedium

MEDIUM = ImageMedium((1, 6, 9))
PIXELS = Cutting(features="pixels")


@given(st.integers(0, 10_000), st.floats(0, 1))
def test_it_keeps_as_many_features_and_only_live_ones(seed, live_share):
    stream = np.random.RandomState(seed)
    live = stream.random(54) < live_share
    mask = live & (stream.random(54) < 0.4)
    moved = MEDIUM.elsewhere(mask, live, PIXELS, stream, 3)
    assert (moved.sum(1) == mask.sum()).all() and not (moved & ~live).any()


def test_a_patch_that_lies_apart_moves_too_and_every_live_pixel_is_kept_equally_often():
    live = np.zeros((6, 9), bool)
    live[3:, 3:] = live[:2, :2] = True
    patch = live & (np.arange(6) < 2)[:, None]
    moved = MEDIUM.elsewhere(patch.flatten(), live.flatten(), PIXELS, np.random.RandomState(0), 5000)
    np.testing.assert_allclose(moved.mean(0)[live.flatten()], 4 / 22, atol=0.025)


def test_where_all_is_live_it_is_a_shift_and_every_shift_occurs():
    stream = np.random.RandomState(0)
    mask = stream.random((6, 9)) < 0.3
    shifts = {np.roll(mask, pixels).tobytes() for pixels in range(54)}
    moved = set(map(bytes, MEDIUM.elsewhere(mask.flatten(), np.ones(54, bool), PIXELS, stream, 1000)))
    assert moved == shifts
