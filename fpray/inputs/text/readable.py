"""Texts that no tokenizer can be given."""

from fpray.core.work import Failure
from fpray.inputs.cells import HALF_OF_A_SURROGATE_PAIR


def unreadable(text: str | None, noun: str = "prompt") -> Failure | None:
    """Why this text can't be tokenized, or None if it can. `noun` is what the cause calls it."""
    if not text or text.isspace():
        return Failure(f"the {noun} is empty")
    if HALF_OF_A_SURROGATE_PAIR.search(text):
        return Failure(f"the {noun} has half of a surrogate pair, which is no character")
    return None
