"""When two texts say the same words, and where in a reply its answer is."""

import re
import unicodedata

from fpray.models.language.chat import Reply

QUOTES = "\"'`\u2018\u2019\u201c\u201d"
TRIMMINGS = re.compile(rf"^(?:\*\*|[{QUOTES}])+|(?:\*\*|[{QUOTES}.,;:!?])+$")
"""What may go from a word's ends. Signs, operators and inner points stay: -5 is not 5, and 1.5 is not 15."""


def words(text: str) -> tuple[str, ...]:
    """Without case, spacing, quotes, bold marks or a sentence's punctuation."""
    trimmed = (TRIMMINGS.sub("", word) for word in unicodedata.normalize("NFC", text).casefold().split())
    return tuple(word for word in trimmed if word)


def same_answer(answer: str | None, other: str | None) -> bool:
    """To have no answer is never to agree."""
    return answer is not None and other is not None and words(answer) == words(other)


def find_answer(pattern: str, reply: Reply) -> str | None:
    found = re.search(pattern, reply.text)
    # Two answers that were cut short can agree in all that is left of them.
    if not found or (reply.cut_off and found.end(found.re.groups) == len(reply.text)):
        return None
    answer = (found[found.re.groups] or "").strip()
    return answer if words(answer) else None
