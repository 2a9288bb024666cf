"""From a text to the tokens that an SAE experiment's model reads."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

from fpray.core.work import Failure, InputRow
from fpray.families.plans import OWN_BOS
from fpray.families.sae.settings import Autoencoding
from fpray.inputs.text.readable import unreadable
from fpray.models.language.chat import Chat, Turn
from fpray.models.language.model import LanguageModel


class TextEncoder:
    """It needs the model's tokenizer and sizes, and not its weights."""

    def __init__(self, lm: LanguageModel, settings: Autoencoding) -> None:
        self.lm = lm
        self.settings = settings
        self.chat = Chat(lm) if settings.chat_template else None

    def whole(self, text: str | None) -> list[int] | Failure:
        """All its tokens, however many."""
        (tokens,) = self._whole_of_each([text])
        return tokens

    def _whole_of_each(self, texts: Sequence[str | None]) -> list[list[int] | Failure]:
        failures = [unreadable(text) for text in texts]
        readable = [text or "" for text, failure in zip(texts, failures, strict=True) if not failure]
        if self.chat:
            encoded = iter([self.chat.tokens(Turn(text)) for text in readable])
        else:
            encoded = iter(self.lm.tokens_of_each(readable, self.settings.prepend_bos))
        return [failure or next(encoded) or Failure("the prompt has no tokens") for failure in failures]

    def n_shared(self, tokens: list[int]) -> int:
        """How many of a text's first tokens are the chat template's, and so have the same activations in every text."""
        if self.chat is None:
            return 0
        pairs = zip(tokens[:-1], self.chat.opening, strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    def prompt(self, text: str | None) -> list[int] | Failure:
        """All its tokens, if the model can read them and they include the job's position."""
        return self._as_prompt(self.whole(text))

    def prompts(self, texts: Sequence[str | None]) -> list[list[int] | Failure]:
        """The same for each of these."""
        return [self._as_prompt(tokens) for tokens in self._whole_of_each(texts)]

    def _as_prompt(self, tokens: list[int] | Failure) -> list[int] | Failure:
        if isinstance(tokens, Failure):
            return tokens
        position = self.settings.position
        if position != "all" and not -len(tokens) <= position < len(tokens):
            return Failure(f"the prompt has {len(tokens)} tokens, and so no position {position}")
        return self.lm.readable(tokens)


def own_bos_digests(lm: LanguageModel, rows: Iterable[InputRow], prepend_bos: bool | None) -> dict[str, str]:
    """For an experiment's id. That a text keeps its own BOS, and gets no other, decides results only if one has it."""
    has_own = any(row.input and lm.brings_the_bos(row.input, prepend_bos) for row in rows)
    return {OWN_BOS: "once"} if has_own else {}
