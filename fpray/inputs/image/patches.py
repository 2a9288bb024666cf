"""The geometry of patches, for the medium that cuts them and the pictures that draw them."""

import math

import numpy as np

from fpray.core.rows import Integers


def patch_numbers(height: int, width: int, side: int) -> Integers:
    """(height, width): each pixel's patch. They count row by row, and those at the far edges may be smaller."""
    patches_across = math.ceil(width / side)
    patch_row = np.arange(height) // side
    patch_column = np.arange(width) // side
    return patch_row[:, None] * patches_across + patch_column
