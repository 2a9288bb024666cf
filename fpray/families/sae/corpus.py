"""A corpus as a source whose inputs are tokens, for `explainer.position: all`."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpray.core.errors import JobError
from fpray.core.seeds import sample_ids
from fpray.core.work import Failure, InputRow
from fpray.families.sae.encoding import TextEncoder
from fpray.inputs.cells import storable
from fpray.inputs.roles import OtherColumns
from fpray.inputs.source import Source

OWN_COLUMNS = {"text_row": int, "token_position": int, "input_token": str, "answer": str}


class Token(NamedTuple):
    """One input of a corpus."""

    tokens: list[int]
    """Those of its window."""
    position: int
    """Within the window."""
    following: int | None
    """The text's next token."""


class Window(NamedTuple):
    """What the model reads at once: a whole text, or a part of it. A text that has no tokens has one, of one input."""

    text_id: int
    tokens: NDArray[np.int32] | Failure
    positions: Sequence[int] = (0,)
    """Those that are inputs."""
    offset: int = 0
    """What is added to a position to give that in the whole text."""
    following: int | None = None
    """The text's next token after the window."""


class Corpus(Source):
    """The tokens of a source's first `n_texts` texts. They are held in memory, and the texts' other columns are not."""

    own_columns = ("label", *OWN_COLUMNS)

    def __init__(self, texts: Source, n_texts: int, encoder: TextEncoder, seed: int) -> None:
        self.texts = texts
        self.vocabulary = encoder.lm.vocabulary
        self.others = OtherColumns(texts.columns, in_use=(), reserved=OWN_COLUMNS)
        self.columns = OWN_COLUMNS | self.others.types
        self.windows: list[Window] = []
        for row in texts.scan(range(n_texts)):
            windows = list(_windows(row, texts.position_of(row.id), encoder))
            if count := encoder.settings.tokens_per_text:
                windows = _sampled(windows, count, seed, texts.position_of(row.id))
            self.windows += windows
        self.ends = np.cumsum([len(window.positions) for window in self.windows], dtype=np.int64)
        """For each window, the id that follows its last input's."""

    def __len__(self) -> int:
        return int(self.ends[-1])

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        numbers = np.searchsorted(self.ends, ids, side="right").tolist()
        text_ids = sorted({self.windows[number].text_id for number in numbers})
        cells_by_text = {row.id: self.others.cells(row.columns) for row in self.texts.read(text_ids)}

        rows = []
        for number, pairs in groupby(zip(numbers, ids, strict=True), key=lambda pair: pair[0]):
            window = self.windows[number]
            of_text = dict.fromkeys(OWN_COLUMNS) | cells_by_text[window.text_id]
            of_text["text_row"] = self.texts.position_of(window.text_id)
            for row in self._rows(number, [input_id for _, input_id in pairs]):
                rows.append(row._replace(columns=of_text | row.columns))
        return rows

    def _rows(self, number: int, ids: Sequence[int]) -> Iterator[InputRow]:
        """These inputs of one window."""
        window = self.windows[number]
        if isinstance(window.tokens, Failure):
            yield InputRow(ids[0], window.tokens, {})
            return
        tokens = window.tokens.tolist()
        next_tokens = [*tokens[1:], window.following]
        first_id = int(self.ends[number]) - len(window.positions)
        for input_id in ids:
            position = window.positions[input_id - first_id]
            following = next_tokens[position]
            columns = {
                "token_position": window.offset + position,
                "input_token": storable(self.vocabulary[tokens[position]]),
                "answer": None if following is None else storable(self.vocabulary[following]),
            }
            yield InputRow(input_id, Token(tokens, position, following), columns)


def _windows(row: InputRow, text_row: int, encoder: TextEncoder) -> Iterator[Window]:
    """Where the text starts with BOS, so does each later window. That copy is no input, nor is a template's start."""
    tokens = encoder.whole(row.input)
    if isinstance(tokens, Failure):
        yield Window(row.id, tokens)
        return
    size = encoder.settings.window or len(tokens)
    context = encoder.lm.context
    if context and min(size, len(tokens)) > context:
        raise JobError(
            f"explainer.window: the text of row {text_row} has {len(tokens):,} tokens, and the model's context is "
            f"{context:,}. To cut long texts into windows, set this key to {context} or less."
        )

    later_lead = tokens[:1] if tokens[0] == encoder.lm.first_token else []
    n_shared = encoder.n_shared(tokens)
    lead: list[int] = []
    start = 0
    while start < len(tokens):
        stop = start + size - len(lead)
        read = np.array(lead + tokens[start:stop], np.int32)
        following = tokens[stop] if stop < len(tokens) else None
        offset = start - len(lead)
        if positions := range(max(len(lead), n_shared - offset), len(read)):
            yield Window(row.id, read, positions, offset, following)
        start, lead = stop, later_lead


def _sampled(windows: Sequence[Window], count: int, seed: int, text_row: int) -> list[Window]:
    """The same with up to `count` inputs in all. A window's first token is a sink, and is drawn only if it is alone."""
    places = [(number, position) for number, window in enumerate(windows) for position in window.positions]
    places = [(number, position) for number, position in places if position > 0] or places
    drawn = [places[place] for place in sample_ids(len(places), count, seed, f"tokens of text {text_row}")]
    return [
        windows[number]._replace(positions=[position for _, position in its_places])
        for number, its_places in groupby(drawn, key=lambda place: place[0])
    ]
