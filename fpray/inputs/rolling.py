"""Moving a mask without changing how many live features it keeps, and with little change to its shape."""

import numpy as np

from fpray.core.rows import Mask, Numbers


def rolled_among(masks: Mask, live: Mask, turns: Numbers) -> Mask:
    """Each row of each mask, rolled among that row's live features by its mask's share `turns` of their number.

    `live` is (rows, columns), and `masks` has one such grid for each turn.
    It only reorders the live features. So a mask that was itself drawn at random is no better than its rolled copy.
    """
    live_in_row = np.count_nonzero(live, axis=1)
    rows, _ = live.nonzero()
    # These three have an entry for each live feature, row after row.
    counts = live_in_row[rows]
    row_starts = (live_in_row.cumsum() - live_in_row)[rows]
    ranks = np.arange(len(rows)) - row_starts

    offsets = (turns[:, None] * counts).astype(np.int64)
    origins = row_starts + (ranks + offsets) % counts
    rolled = np.zeros(masks.shape, bool)
    rolled[:, live] = np.take_along_axis(masks[:, live], origins, axis=1)
    return rolled
