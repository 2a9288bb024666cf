"""Users' text, made safe to show."""

import re

CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With control characters spelt out, so that none can steer a terminal or break a table."""
    return CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
