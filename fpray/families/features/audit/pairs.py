"""Which pairs of a block to measure: a few for each input, and those among which the worst are likely."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Pairs = NDArray[np.int64]
"""(pairs, 2): rows of a block."""
Distances = NDArray[np.float64]
"""One for each pair."""

SKETCH_WIDTH = 512
"""Neighbours are looked for in at most so many dimensions."""
NUMBERS_AT_ONCE = 500_000
"""The work is done in chunks of about this size, so that no table of all pairs is held."""


def neighbours(points: Tensor, classes: Tensor, count: int, seed: int) -> Pairs:
    """Each point paired with its `count` nearest, and with the nearest of another class."""
    sketch = _centred_sketch(points, seed)
    rows_at_once = max(1, NUMBERS_AT_ONCE // len(sketch))
    chunks = []
    for rows in torch.arange(len(sketch)).split(rows_at_once):
        gaps = torch.cdist(sketch[rows], sketch)
        gaps[torch.arange(len(rows)), rows] = torch.inf  # No point is its own neighbour.
        nearest = gaps.topk(count, largest=False).indices
        is_other_class = classes[rows, None] != classes
        nearest_rival = gaps.where(is_other_class, torch.inf).argmin(1, keepdim=True)

        partners = torch.cat([nearest, nearest_rival], 1)
        owners = rows[:, None].expand_as(partners)
        chunks.append(torch.stack([owners.flatten(), partners.flatten()], 1))
    return torch.cat(chunks).numpy()


def _centred_sketch(points: Tensor, seed: int) -> Tensor:
    """A sparse random projection. It keeps distances within some 3%, which is enough to choose by."""
    centred = points - points.mean(0)
    n_points, width = centred.shape
    if width <= SKETCH_WIDTH:
        return centred.double()

    # Each coordinate is added, with a random sign, to one of the sketch's.
    stream = np.random.RandomState(seed)
    buckets = torch.from_numpy(stream.permutation(width) % SKETCH_WIDTH)
    signs = centred.new_tensor(stream.choice([-1.0, 1.0], width))
    sketch = centred.new_zeros(n_points, SKETCH_WIDTH)
    sketch.index_add_(1, buckets, centred.mul_(signs))
    return sketch.double()


def at_random(count: int, seed: int) -> Pairs:
    """Each of `count` points paired with another. Their distances are the typical ones."""
    order = np.random.RandomState(seed).permutation(count)
    return np.stack([order, np.roll(order, 1)], 1)


def distinct(candidates: list[Pairs]) -> tuple[Pairs, NDArray[np.intp]]:
    """Each pair of all these lists once, and the positions among those of the first list's pairs."""
    lower_row_first = np.sort(np.concatenate(candidates), 1)
    pairs, positions = np.unique(lower_row_first, axis=0, return_inverse=True)
    return pairs, positions.ravel()[: len(candidates[0])]


def distances(points: Tensor, pairs: Pairs) -> Distances:
    """Euclidean, from the differences themselves: by inner products, the small ones would be all rounding."""
    pairs_at_once = max(1, NUMBERS_AT_ONCE // points.shape[1])
    lengths = []
    for chunk in torch.from_numpy(pairs).split(pairs_at_once):
        differences = points[chunk[:, 0]] - points[chunk[:, 1]]
        lengths.append(differences.norm(dim=1))
    return torch.cat(lengths).double().numpy()
