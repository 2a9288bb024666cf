"""Seeding for other people's code, which draws from the global streams of Python, NumPy and torch."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Within the block, the global streams start from `seed`. Afterwards they are as they were."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    gpus = [] if device == "cpu" else [torch.device(device)]
    with torch.random.fork_rng(gpus):
        if gpus:
            torch.manual_seed(seed)
        else:
            # `torch.manual_seed` would seed the GPUs too, whose streams are not put back.
            torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
