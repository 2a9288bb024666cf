"""Which texts no tokenizer can be given."""

import re

from fpray.core.work import Failure


def unreadable(prompt: str | None) -> Failure | None:
    if not prompt or prompt.isspace():
        return Failure("the prompt is empty")
    if re.search("[\ud800-\udfff]", prompt):
        return Failure("the prompt has half of a surrogate pair, which is no character")
    return None


def storable(prompt: str | None) -> str | None:
    """Even an unreadable prompt, as a table can hold it."""
    return prompt and prompt.encode(errors="backslashreplace").decode()
