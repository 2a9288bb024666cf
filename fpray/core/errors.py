"""The two ways in which fpray says no."""

from collections.abc import Iterable
from difflib import get_close_matches


class JobError(ValueError):
    """The job, or the way it was asked for, is wrong. The message names the key and the fix. Exit 2."""


class RunError(RuntimeError):
    """The work failed. What was committed is kept. Exit 1."""


def describe(error: BaseException) -> str:
    """Somebody else's exception, as the cause in one of our messages."""
    return f"{type(error).__name__}: {error}"


def out_of_memory(error: BaseException) -> bool:
    """Python's, or torch's on any device."""
    return isinstance(error, MemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory")
    )


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that leads from a misspelt word to the right one."""
    choices = sorted(known)
    close = get_close_matches(word, choices, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"Choose from: {', '.join(choices)}."
