"""Users' text, made safe to show."""

import re

CONTROL_CHARACTER = re.compile(
    r"""
      [\x00-\x1f\x7f-\x9f]          # A terminal's controls, such as escape and newline.
    | [\u2028\u2029]                # Unicode's line and paragraph separators.
    | [\u202a-\u202e\u2066-\u2069]  # Marks that change the direction of writing.
    """,
    re.VERBOSE,
)


def printable(text: str) -> str:
    """Spells out control characters, so that none can steer a terminal or break a table."""
    return CONTROL_CHARACTER.sub(_spelt_out, text)


def _spelt_out(character: re.Match[str]) -> str:
    return character[0].encode("unicode_escape").decode()
