"""All randomness derives from the job's seed and a purpose, never from how the job ran."""

import hashlib

import numpy as np


def derive(*parts: int | str | bytes) -> int:
    """A 32-bit seed that depends on every part."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest())


def input_seed(seed: int, input_id: int) -> int:
    """The seed of one input's samples. No two inputs of an experiment share one."""
    return (derive(seed) + input_id) % 2**32


def sample_ids(total: int, count: int, seed: int, purpose: str) -> list[int]:
    """Up to `count` of the ids below `total`, in rising order."""
    # RandomState, unlike Generator, promises the same stream in every NumPy release.
    order = np.random.RandomState(derive(seed, purpose)).permutation(total)
    return sorted(order[:count].tolist())
