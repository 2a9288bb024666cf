"""Apply an explainer to its own output until nothing changes, and see whether the decision survives."""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fpray.core.errors import JobError, RunError

if TYPE_CHECKING:
    from fpray.api import Run, Traced, audit, check, compare_backends, open, run, trace, train, verify

__version__ = "0.2.0"
__all__ = [
    "JobError",
    "Run",
    "RunError",
    "Traced",
    "audit",
    "check",
    "compare_backends",
    "open",
    "run",
    "trace",
    "train",
    "verify",
]


def __getattr__(name: str) -> Any:
    # Lazy, so that `fpray --help` and a worker that needs one family import only what they use.
    if name in __all__:
        stream = random.getstate()  # A library draws from it as it is imported, perhaps after the caller has seeded it.
        api = import_module("fpray.api")
        random.setstate(stream)
        return getattr(api, name)
    raise AttributeError(f"module 'fpray' has no attribute {name!r}")
