"""Which pairs of a block to measure: a few for each input, and those among which the worst are likely."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Pairs = NDArray[np.int64]
"""(pairs, 2): rows of a block."""
Distances = NDArray[np.float64]
SKETCH = 512
NUMBERS_AT_ONCE = 500_000


def neighbours(points: Tensor, classes: Tensor, count: int, seed: int) -> Pairs:
    """Each point with its nearest few, and with the nearest of another class."""
    points, found = _sketch(points - points.mean(0), seed), []
    for rows in torch.arange(len(points)).split(max(1, NUMBERS_AT_ONCE // len(points))):
        gaps = torch.cdist(points[rows], points)
        gaps[torch.arange(len(rows)), rows] = torch.inf
        rival = gaps.where(classes[rows, None] != classes, torch.inf).argmin(1, keepdim=True)
        others = torch.cat([gaps.topk(count, largest=False).indices, rival], 1)
        found.append(torch.stack([rows[:, None].expand_as(others), others], 2).flatten(0, 1))
    return torch.cat(found).numpy()


def _sketch(points: Tensor, seed: int) -> Tensor:
    """A sparse random projection. It keeps distances within some 3%, which is enough to choose by."""
    if (width := points.shape[1]) <= SKETCH:
        return points.double()
    stream = np.random.RandomState(seed)
    buckets, signs = torch.from_numpy(stream.permutation(width) % SKETCH), stream.choice([-1.0, 1.0], width)
    return points.new_zeros(len(points), SKETCH).index_add_(1, buckets, points.mul_(points.new_tensor(signs))).double()


def at_random(count: int, seed: int) -> Pairs:
    """Each point with another. Their distances are the typical ones."""
    order = np.random.RandomState(seed).permutation(count)
    return np.stack([order, np.roll(order, 1)], 1)


def distinct(found: list[Pairs]) -> tuple[Pairs, NDArray[np.intp]]:
    """Each pair once, and where those of the first list went."""
    pairs, places = np.unique(np.sort(np.concatenate(found), 1), axis=0, return_inverse=True)
    return pairs, places.ravel()[: len(found[0])]


def distances(points: Tensor, pairs: Pairs) -> Distances:
    """Euclidean, from the differences themselves: by inner products, the small ones would be all rounding."""
    chunks = torch.from_numpy(pairs).split(max(1, NUMBERS_AT_ONCE // points.shape[1]))
    return torch.cat([(points[some[:, 0]] - points[some[:, 1]]).norm(dim=1) for some in chunks]).double().numpy()
