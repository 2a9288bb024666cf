"""Seeding for other people's code, which draws from the global streams of Python, NumPy and torch."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Within the block, the global streams start from `seed`. Afterwards they are as they were."""
    gpus = [] if device == "cpu" else [torch.device(device)]
    with streams_kept(gpus):
        # `torch.manual_seed` would seed every GPU, and also one that is first used after the block.
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.get_device_module(gpu).set_rng_state(torch.Generator(gpu).manual_seed(seed).get_state(), gpu)
        random.seed(seed)
        np.random.seed(seed)
        yield


@contextmanager
def streams_kept(gpus: Sequence[torch.device] | None = None) -> Iterator[None]:
    """After the block, the global streams are as they were. By default so are all GPUs', if torch is using any."""
    if gpus is None:
        n_gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
        gpus = [torch.device("cuda", number) for number in range(n_gpus)]
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng(gpus):
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
