"""The truth of a text or of a table's row: from names to its words or columns.

What is wrong with a cell is a `ValueError`, whose words follow the input's name.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fpray.core.errors import nearest
from fpray.core.rows import Mask
from fpray.inputs.text.medium import Tokens

WITHIN_WORD = re.compile(r"(?<=\w)(?=\w)")


def of_words(cell: Any, tokens: Tokens, must_occur: bool) -> Mask:
    """The model's words that any occurrence of a listed word or phrase touches."""
    starts, stops = np.array(tokens.spans).T
    marked = np.zeros(len(tokens.spans), bool)
    for phrase in _names(cell):
        occurrences = list(_occurrences(phrase, tokens))
        if must_occur and not occurrences:
            raise ValueError(f"`{phrase}` is not a word of its text")
        for start, stop in occurrences:
            marked |= (starts < stop) & (start < stops)
    return marked


def _occurrences(phrase: str, tokens: Tokens) -> Iterator[tuple[int, int]]:
    """`art` is not in `party`. Where a script has no spaces, the tokenizer says where words end."""
    tokenizers_edges = {edge for span in tokens.spans for edge in span}

    def is_edge(position: int) -> bool:
        return position in tokenizers_edges or not WITHIN_WORD.match(tokens.text, position)

    with_any_spacing = r"\s+".join(map(re.escape, phrase.split()))
    # As a lookahead it finds occurrences that overlap, too.
    for match in re.finditer(f"(?=({with_any_spacing}))", tokens.text, re.IGNORECASE):
        start, stop = match.span(1)
        if is_edge(start) and is_edge(stop):
            yield start, stop


def of_columns(cell: Any, columns: Sequence[str]) -> Mask:
    """The model's columns that are listed, by their exact names or else in another case."""
    marked = np.zeros(len(columns), bool)
    for name in _names(cell):
        exact = [place for place, column in enumerate(columns) if column == name]
        places = exact or [place for place, column in enumerate(columns) if column.lower() == name.lower()]
        if len(places) != 1:
            raise ValueError(f"the model has no column `{name}`. {nearest(name, columns)}")
        marked[places] = True
    return marked


def _names(cell: Any) -> list[str]:
    """A text is one name."""
    names = list(cell) if isinstance(cell, list | tuple | set | np.ndarray) else [cell]
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"its truth must list names as text, and has {name!r}")
    return names
