"""What is made of the vectors themselves: a sketch of where each trace ends, and noise of the size of its errors."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.core.seeds import input_seed
from fpray.families.sae.scoring import PromptPath
from fpray.families.sae.states import Activation, History, last_finite
from fpray.recursion.loop import Trace

SKETCH_WIDTH = 128
VECTORS_AT_ONCE = 4096
"""How many are in float64 at a time."""


def sketching_matrix(width: int, device: torch.device) -> Tensor:
    """The same for every experiment of this width, so that their sketches can be compared."""
    if width <= SKETCH_WIDTH:
        return torch.eye(width, dtype=torch.float64, device=device)
    return torch.from_numpy(np.random.RandomState(0).randn(width, SKETCH_WIDTH) / SKETCH_WIDTH**0.5).to(device)


def final_sketches(traces: Sequence[Trace[Activation]], history: History, matrix: Tensor) -> NDArray[np.float64]:
    """(traces, sketch): of each one's last finite state, or of its cycle's centre."""
    endings = [trace.path[-trace.period :] if trace.period else [last_finite(trace.path)] for trace in traces]
    vectors = history.at([state for ending in endings for state in ending])
    sketches = torch.cat([some.double() @ matrix for some in vectors.split(VECTORS_AT_ONCE)]).cpu().numpy()
    lengths = np.array([len(ending) for ending in endings])
    return np.add.reduceat(sketches, lengths.cumsum() - lengths) / lengths[:, None]


def noise_like(paths: Sequence[PromptPath], vectors: Tensor, seed: int) -> tuple[list[PromptPath], Tensor]:
    """Paths, with their vectors, that go as far from their starts as these do, each in one random direction."""
    device = vectors.device
    width = vectors.shape[1]
    drawn = np.stack([np.random.RandomState(input_seed(seed, path.input_id)).randn(width) for path in paths])
    directions = torch.from_numpy(drawn / np.linalg.norm(drawn, axis=1, keepdims=True)).to(device)
    starts = vectors[torch.tensor([path.places[0] for path in paths], device=device)]
    places = torch.tensor([place for path in paths for place in path.places], device=device)
    owners = torch.tensor([number for number, path in enumerate(paths) for _ in path.places], device=device)

    noise = vectors.new_empty(len(places), width)
    for first in range(0, len(places), VECTORS_AT_ONCE):
        some = slice(first, first + VECTORS_AT_ONCE)
        their_starts = starts[owners[some]].double()
        errors = (vectors[places[some]] - their_starts).norm(dim=1, keepdim=True)
        noise[some] = their_starts + errors * directions[owners[some]]

    bounds = pairwise([0, *accumulate(len(path.places) for path in paths)])
    return [path._replace(places=range(*bound)) for path, bound in zip(paths, bounds, strict=True)], noise
