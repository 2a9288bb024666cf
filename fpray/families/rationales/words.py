"""When two texts say the same words, and where in a reply its answer is."""

import re
import unicodedata

from fpray.models.language.chat import Reply

BOLD_MARK = r"\*\*"
QUOTES = "\"'`\u2018\u2019\u201c\u201d"
PUNCTUATION = ".,;:!?"
OPENING = rf"^(?:{BOLD_MARK}|[{QUOTES}])+"
CLOSING = rf"(?:{BOLD_MARK}|[{QUOTES}{PUNCTUATION}])+$"
TRIMMINGS = re.compile(f"{OPENING}|{CLOSING}")
"""What may go from a word's ends. Signs, operators and inner points stay: -5 is not 5, and 1.5 is not 15."""


def words(text: str) -> tuple[str, ...]:
    """A text's words, without case, spacing, quotes, bold marks or a sentence's punctuation."""
    folded = unicodedata.normalize("NFC", text).casefold()
    trimmed = [TRIMMINGS.sub("", word) for word in folded.split()]
    return tuple(word for word in trimmed if word)


def same_answer(answer: str | None, other: str | None) -> bool:
    """Do two answers have the same words? A missing answer agrees with nothing, not even with another."""
    if answer is None or other is None:
        return False
    return words(answer) == words(other)


def find_answer(pattern: str, reply: Reply) -> str | None:
    """The pattern's first match in a reply, or its group if it has one. None unless that is whole and has words."""
    match = re.search(pattern, reply.text)
    if match is None:
        return None
    last_group = match.re.groups  # Group 0 is the whole match.
    # Two answers that were cut short can agree in all that is left of them.
    if reply.cut_off and match.end(last_group) == len(reply.text):
        return None
    answer = match[last_group]
    if answer is None or not words(answer):
        return None
    return answer.strip()
