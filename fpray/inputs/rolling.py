"""Moving a mask without changing how many live features it keeps, and with little change to its shape."""

import numpy as np

from fpray.core.rows import Mask


def rolled_among(mask: Mask, live: Mask, turn: float) -> Mask:
    """Each row of `mask`, rolled among that row's live features by the share `turn` of their number.

    It only reorders the live features. So a mask that was itself drawn at random is no better than its rolled copy.
    """
    counts = live.sum(1, keepdims=True)
    row_starts = counts.cumsum(0) - counts
    ranks = live.cumsum(1) - 1
    offsets = (turn * counts).astype(np.int64)
    origins = row_starts + (ranks + offsets) % counts.clip(min=1)

    rolled = np.zeros_like(mask)
    rolled[live] = mask[live][origins[live]]
    return rolled
