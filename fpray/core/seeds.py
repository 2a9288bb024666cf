"""All randomness derives from the job's seed and a purpose, never from how the job ran."""

import hashlib

import numpy as np

SEED_BITS = 32
"""The most that NumPy's `RandomState` takes."""


def derive(*parts: int | str | bytes) -> int:
    """Makes a seed that depends on every part."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=SEED_BITS // 8).digest()
    return int.from_bytes(digest)


def input_seed(seed: int, input_id: int) -> int:
    """Makes the seed of one input's samples. No two inputs of an experiment share one."""
    return (derive(seed) + input_id) % 2**SEED_BITS


def sample_ids(total: int, count: int, seed: int, purpose: str) -> list[int]:
    """Draws up to `count` of the ids below `total`, and gives them in rising order."""
    # RandomState, unlike Generator, promises the same stream in every NumPy release.
    random = np.random.RandomState(derive(seed, purpose))
    shuffled_ids = random.permutation(total)
    return sorted(shuffled_ids[:count].tolist())
