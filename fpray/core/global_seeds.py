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
            with torch.accelerator.device_index(gpu.index):
                torch.get_device_module(gpu).manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        yield


@contextmanager
def streams_kept(gpus: Sequence[torch.device] | None = None) -> Iterator[None]:
    """After the block, the global streams are as they were. By default so are all GPUs', if torch is using any."""
    if gpus is None:
        gpus = _gpus_in_use()
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng(gpus):
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _gpus_in_use() -> list[torch.device]:
    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None:
        return []
    module = torch.get_device_module(accelerator)
    is_in_use = hasattr(module, "is_initialized") and module.is_initialized()
    return [torch.device(accelerator.type, number) for number in range(module.device_count() if is_in_use else 0)]
