"""Absolute paths, cut down to their ends. A report gets passed on, and they tell of its author's machine."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

CUT = "…"
ABSOLUTE_PATH = re.compile(
    r"""
    (?: (?<![^\s'"`“=(\[{,;]) | (?<=:)(?!//) | (?<=file://) )  # At the start of a word, and not within a URL.
    (?:
        /+ (?: [^\s/]+ | [^\s/.:;]+ (?:\ [^\s/.:;]+)+ )  # A folder. Its name may have spaces, unlike a sentence's end.
        (?<!['"`“=(\[{,;]) (?=/)                        # It doesn't end as the text before another path would.
    )*
    /+ [^\s/]+
    """,
    re.VERBOSE,
)


def shortened(text: str, parts: int = 1) -> str:
    """The text with only the last `parts` of each absolute path, as in `…/wine.csv`."""
    return ABSOLUTE_PATH.sub(partial(_end_of, parts), text)


def shortened_apart(texts: Sequence[str]) -> list[str]:
    """The texts with as little of their paths as it takes for those that differ to stay different."""
    most_parts = max((text.count("/") for text in texts), default=0)
    for parts in range(1, most_parts + 1):
        short_texts = [shortened(text, parts) for text in texts]
        if len(set(short_texts)) == len(set(texts)):
            return short_texts
    return [shortened(text, most_parts) for text in texts]


def shortened_within(value: Any) -> Any:
    """A value of JSON with all its texts shortened. One that starts as a path is a path to its end."""
    if isinstance(value, dict):
        return {key: shortened_within(item) for key, item in value.items()}
    if isinstance(value, list):
        return [shortened_within(item) for item in value]
    if not isinstance(value, str):
        return value
    return _last_parts(value, 1) if ABSOLUTE_PATH.match(value) else shortened(value)


def _end_of(parts: int, path: re.Match[str]) -> str:
    return _last_parts(path[0], parts)


def _last_parts(path: str, parts: int) -> str:
    names = [name for name in path.split("/") if name]
    return "/".join([CUT, *names[-parts:]])
