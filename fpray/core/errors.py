"""The two errors that fpray reports to its user, and help with wording them."""

from collections.abc import Iterable
from difflib import get_close_matches

OUT_OF_MEMORY_PHRASES = ("out of memory", "can't allocate memory")


class JobError(ValueError):
    """The job, or the way it was asked for, is wrong. The message names the key and the fix. The exit code is 2."""


class RunError(RuntimeError):
    """The work failed. What was committed is kept. The exit code is 1."""


def describe(error: BaseException) -> str:
    """Words somebody else's exception as the cause in one of our messages."""
    return f"{type(error).__name__}: {error}"


def out_of_memory(error: BaseException) -> bool:
    """Does this error say that memory ran out, in Python or on any of torch's devices?"""
    if isinstance(error, MemoryError):
        return True
    return any(phrase in str(error) for phrase in OUT_OF_MEMORY_PHRASES)


def nearest(word: str, choices: Iterable[str]) -> str:
    """Writes a sentence that suggests the choice nearest to a misspelt word, or lists them all if none is near."""
    choices = sorted(choices)
    if close_matches := get_close_matches(word, choices, n=1):
        return f"Did you mean `{close_matches[0]}`?"
    return f"Choose from: {', '.join(choices)}."
