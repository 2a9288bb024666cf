"""One question to a chat model, and its greedy reply."""

import re
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from fpray.core.errors import JobError
from fpray.core.work import Failure
from fpray.models.language.model import LanguageModel

SLOT = "\ue000"
"""A private-use character, to find where a chat template puts the message."""
TODAY = date(2025, 1, 1)
"""Some templates tell the model the date, and a result must not depend on the day that it ran."""


class Turn(NamedTuple):
    message: str
    lead: str = ""
    """The start of the reply, which the model carries on from."""


class Reply(NamedTuple):
    text: str
    """What the model wrote, and so without the lead."""
    n_tokens: int
    cut_off: bool


class Chat:
    def __init__(self, lm: LanguageModel) -> None:
        if not lm.tokenizer.chat_template:
            raise JobError("model.source: its tokenizer has no chat template. Give a chat model: often `...-Instruct`.")
        self.lm = lm
        special = [token.content for token in lm.tokenizer.added_tokens_decoder.values() if token.special]
        self.special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        if len(frame := self._render(SLOT).split(SLOT)) != 2:
            raise JobError("model.source: its chat template doesn't hold the user's message once. Mend the template.")
        self.before, self.after = frame

    def _render(self, message: str) -> str:
        return self.lm.tokenizer.apply_chat_template(
            [{"role": "user", "content": message}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
            strftime_now=TODAY.strftime,
        )

    def _tokens(self, text: str, literal: bool = False) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": literal, "truncation": False, "verbose": False}
        return self.lm.tokenizer(text, **options)["input_ids"]

    def encode(self, turn: Turn, limit: int) -> list[int] | Failure:
        """Text that spells a special token stays text, and can't end the turn."""
        if any(map(self.special.search, turn)):
            tokens = self._tokens(self.before) + self._tokens(turn.message, literal=True)
            tokens += self._tokens(self.after) + self._tokens(turn.lead, literal=True)
        else:
            # In one piece, as in training: a token may span a seam.
            tokens = self._tokens(self._render(turn.message) + turn.lead)
        if (context := self.lm.context) and len(tokens) + limit > context:
            return Failure(f"{len(tokens):,} tokens and a reply of {limit:,} don't fit the context of {context:,}")
        return tokens

    def __call__(self, turns: Sequence[Turn], limit: int) -> list[Reply | Failure]:
        """The replies, of at most `limit` tokens, from one call to the model."""
        encoded = [self.encode(turn, limit) for turn in turns]
        prompts = [tokens for tokens in encoded if not isinstance(tokens, Failure)]
        written = iter(self.lm.generate(prompts, limit) if prompts else [])
        return [tokens if isinstance(tokens, Failure) else self._decode(next(written)) for tokens in encoded]

    def _decode(self, tokens: list[int]) -> Reply:
        ended = tokens[-1] in self.lm.stop_tokens
        tokens = tokens[:-1] if ended else tokens
        return Reply(self.lm.tokenizer.decode(tokens, skip_special_tokens=True).strip(), len(tokens), not ended)
