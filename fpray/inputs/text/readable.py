"""Texts that no tokenizer can be given, and how a table can hold them all the same."""

from fpray.core.work import Failure
from fpray.inputs.cells import HALF_OF_A_SURROGATE_PAIR


def unreadable(text: str | None, noun: str = "prompt") -> Failure | None:
    """Why this text can't be tokenized, or None if it can. `noun` is what the cause calls it."""
    if not text or text.isspace():
        return Failure(f"the {noun} is empty")
    if HALF_OF_A_SURROGATE_PAIR.search(text):
        return Failure(f"the {noun} has half of a surrogate pair, which is no character")
    return None


def storable(text: str | None) -> str | None:
    """The text with whatever UTF-8 can't hold spelt out."""
    if text is None:
        return None
    return text.encode(errors="backslashreplace").decode()
