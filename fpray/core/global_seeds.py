"""Seeding for other people's code, which draws from the global streams of Python, NumPy and torch."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """For other people's code, which draws from the global streams. Afterwards those are as they were."""
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([] if device == "cpu" else [torch.device(device)]):
        (torch.default_generator.manual_seed if device == "cpu" else torch.manual_seed)(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
