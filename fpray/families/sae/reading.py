"""From a shard's inputs, prompts or the tokens of a corpus, to the activations that their traces start from."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch

from fpray.core.work import Failure, InputRow
from fpray.families.sae.corpus import Token
from fpray.families.sae.encoding import TextEncoder
from fpray.families.sae.sinks import Sinks
from fpray.models.language.patching import Passage, Patching, Reading

TOKENS_SHOWN = 32
"""How much of the text up to a token its `prompt` holds."""


class ReadInput(NamedTuple):
    """An input that the model has read."""

    input_id: int
    prompt: str
    reading: Reading
    is_sink: bool
    answer_tokens: list[int]
    """Those by which its answer is ranked."""
    answer_is_token: bool | None


def read_prompts(
    shard: Sequence[InputRow], encoder: TextEncoder, patcher: Patching, sinks: Sinks, position: int
) -> dict[int, ReadInput | Failure]:
    """Each prompt's activation at this position, by its id."""
    lm = patcher.lm
    encoded = dict(zip([row.id for row in shard], encoder.prompts([row.input for row in shard]), strict=True))
    starts: dict[int, ReadInput | Failure] = {
        key: found for key, found in encoded.items() if isinstance(found, Failure)
    }
    usable = [row for row in shard if row.id not in starts]
    prompts = [tokens for tokens in encoded.values() if not isinstance(tokens, Failure)]

    readings = patcher.read(prompts, position)
    passages = [Passage(tokens, [position % len(tokens)]) for tokens in prompts]
    for row, reading, is_sink in zip(usable, readings, _are_sinks(passages, readings, sinks), strict=True):
        answer = row.columns["answer"]
        is_token = bool(lm.tokens_for(answer)) if answer else None
        starts[row.id] = ReadInput(row.id, row.input, reading, is_sink, lm.first_tokens_for(answer), is_token)
    return starts


def read_tokens(shard: Sequence[InputRow], patcher: Patching, sinks: Sinks) -> dict[int, ReadInput | Failure]:
    """Each token's activation, by its id. Those of one window share a pass."""
    starts: dict[int, ReadInput | Failure] = {row.id: row.input for row in shard if not isinstance(row.input, Token)}
    usable = [row for row in shard if row.id not in starts]
    groups = [list(rows) for _, rows in groupby(usable, key=_window_of)]
    passages = [Passage(rows[0].input.tokens, [row.input.position for row in rows]) for rows in groups]

    readings = patcher.read_along(passages)
    for row, reading, is_sink in zip(usable, readings, _are_sinks(passages, readings, sinks), strict=True):
        prompt = str(patcher.lm.tokenizer.decode(reading.tokens[-TOKENS_SHOWN:]))
        answer_tokens = [] if row.input.following is None else [row.input.following]
        starts[row.id] = ReadInput(row.id, prompt, reading, is_sink, answer_tokens, True if answer_tokens else None)
    return starts


def _are_sinks(passages: Sequence[Passage], readings: Sequence[Reading], sinks: Sinks) -> list[bool]:
    if not readings:
        return []
    return sinks.among(passages, torch.stack([reading.z for reading in readings]))


def _window_of(row: InputRow) -> tuple[int, int]:
    """Its text, and where in that its window begins."""
    return row.columns["text_row"], row.columns["token_position"] - row.input.position
