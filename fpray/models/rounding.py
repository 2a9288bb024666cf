"""Tell a difference in rounding from a real one, and so a fast path that is right from one that is not."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from fpray.core.errors import describe, out_of_memory

TOLERANCE = 1e-4
"""As a share of the largest value."""


def close(actual: Tensor, expected: Tensor) -> bool:
    """Do they differ by no more than rounding?"""
    finite = expected.nan_to_num(nan=0, posinf=0, neginf=0)
    scale = float(finite.abs().max())
    return torch.allclose(actual, expected, rtol=0, atol=TOLERANCE * scale, equal_nan=True)


def passes_check(fast_path: str, agrees: Callable[[], bool]) -> bool:
    """Run a fast path's comparison with torch. If it disagrees or raises, say that `fast_path` won't be used."""
    try:
        if agrees():
            return True
        problem = "disagrees with torch"
    except Exception as error:
        if out_of_memory(error):
            # That says nothing of the fast path, and results must not depend on how much memory was free.
            raise
        problem = f"raised {describe(error)}"
    logging.getLogger("fpray").warning("Using plain torch, which is slower: on this model, %s %s.", fast_path, problem)
    return False
