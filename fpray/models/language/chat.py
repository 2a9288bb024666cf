"""One question to a chat model, and its greedy reply."""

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
    """What the model is asked."""

    message: str
    lead: str = ""
    """The start of the reply, which the model carries on from."""


class Reply(NamedTuple):
    """What the model said."""

    text: str
    """What the model wrote, and so without the lead."""
    n_tokens: int
    cut_off: bool
    """The limit ended it, and not the model."""


class Chat:
    """A language model that is spoken to through its chat template. Call it with turns to get their replies."""

    def __init__(self, lm: LanguageModel) -> None:
        if not lm.tokenizer.chat_template:
            raise JobError("model.source: its tokenizer has no chat template. Give a chat model: often `...-Instruct`.")
        self.lm = lm
        self.special_tokens = [token.content for token in lm.tokenizer.added_tokens_decoder.values() if token.special]
        rendered = self._render(SLOT)
        if rendered.count(SLOT) != 1:
            raise JobError("model.source: its chat template doesn't hold the user's message once. Mend the template.")
        self.before_message, self.after_message = rendered.split(SLOT)
        self.opening = self._tokens(self.before_message)
        """The template's tokens before the message."""

    def __call__(self, turns: Sequence[Turn], limit: int) -> list[Reply | Failure]:
        """The replies, of at most `limit` tokens, from one call to the model."""
        encoded = [self.encode(turn, limit) for turn in turns]
        prompts = [tokens for tokens in encoded if not isinstance(tokens, Failure)]
        generated = iter(self.lm.generate(prompts, limit) if prompts else [])
        replies: list[Reply | Failure] = []
        for tokens in encoded:
            if isinstance(tokens, Failure):
                replies.append(tokens)
            else:
                replies.append(self._decode(next(generated)))
        return replies

    def encode(self, turn: Turn, limit: int) -> list[int] | Failure:
        """The turn's tokens, if they leave room for a reply of `limit` tokens."""
        tokens = self.tokens(turn)
        context = self.lm.context
        if context and len(tokens) + limit > context:
            return Failure(f"{len(tokens):,} tokens and a reply of {limit:,} don't fit the context of {context:,}")
        return tokens

    def tokens(self, turn: Turn) -> list[int]:
        """The turn within the template, up to where the model carries on."""
        if self._spells_special_token(turn):
            # In pieces, so that what the turn says stays text, and can't end the turn.
            return [
                *self.opening,
                *self._tokens(turn.message, literal=True),
                *self._tokens(self.after_message),
                *self._tokens(turn.lead, literal=True),
            ]
        # In one piece, as in training: a token may span a seam.
        return self._tokens(self._render(turn.message) + turn.lead)

    def _spells_special_token(self, turn: Turn) -> bool:
        return any(token in turn.message or token in turn.lead for token in self.special_tokens)

    def _render(self, message: str) -> str:
        rendered = self.lm.tokenizer.apply_chat_template(
            [{"role": "user", "content": message}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
            strftime_now=TODAY.strftime,
        )
        return str(rendered)

    def _tokens(self, text: str, literal: bool = False) -> list[int]:
        encoded = self.lm.tokenizer(
            text, add_special_tokens=False, split_special_tokens=literal, truncation=False, verbose=False
        )
        return encoded["input_ids"]

    def _decode(self, tokens: list[int]) -> Reply:
        ended = tokens[-1] in self.lm.stop_tokens
        if ended:
            tokens = tokens[:-1]
        text = str(self.lm.tokenizer.decode(tokens, skip_special_tokens=True))
        return Reply(text.strip(), len(tokens), cut_off=not ended)
