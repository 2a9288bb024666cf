"""Text, as words. A removed word's tokens keep their places, so the sentence keeps its shape."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fpray.core.rows import Integers, Mask
from fpray.core.work import Failure
from fpray.inputs.cut import NO_FEATURE, Cut
from fpray.inputs.cutting import TEXT_FEATURES, Cutting
from fpray.inputs.medium import Description, Medium, Places
from fpray.inputs.text.readable import unreadable

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

NO_WORD = NO_FEATURE
"""The word of a special token."""
GAP = "_"
"""What is written in place of a removed word."""


class Tokens(NamedTuple):
    """A text as its tokenizer cuts it."""

    text: str
    ids: Integers
    words: Integers
    """Each token's word, or `NO_WORD`."""
    spans: list[tuple[int, int]]
    """Where each word stands in the text."""


@dataclass(frozen=True)
class TextMedium(Medium[Tokens]):
    """The network receives its tokens' embeddings as (width, tokens), as an image model takes channels first."""

    tokenizer: "PreTrainedTokenizerFast"
    embedding: nn.Module
    """The network's own layer, which moves with it from device to device."""
    most_tokens: int
    mask_token: int
    """The token that stands for a removed one."""

    title = "text"
    features = TEXT_FEATURES
    baselines = ("mask", "zero")
    described_by = ("text", "features")

    @property
    def identity(self) -> str:
        return f"Tokenizing(longest={self.most_tokens!r}, mask={self.mask_token!r})"

    def decode(self, stored: str) -> Tokens | Failure:
        if failure := unreadable(stored, "text"):
            return failure
        # A "[SEP]" that somebody typed is text.
        encoded = self.tokenizer(stored, truncation=False, split_special_tokens=True, verbose=False)
        ids = encoded["input_ids"]
        if len(ids) > self.most_tokens:
            return Failure(f"the text has {len(ids):,} tokens, and the model takes {self.most_tokens:,}")

        word_ids = sorted({word_id for word_id in encoded.word_ids() if word_id is not None})
        if not word_ids:
            return Failure("the text has no words")
        numbers = {word_id: number for number, word_id in enumerate(word_ids)}
        words = [numbers.get(word_id, NO_WORD) for word_id in encoded.word_ids()]
        spans = [encoded.word_to_chars(word_id)[:] for word_id in word_ids]
        return Tokens(stored, np.array(ids), np.array(words), spans)

    def batch_key(self, decoded: Tokens) -> Hashable:
        """Texts of one length need no padding."""
        return len(decoded.ids)

    def embed(self, ids: Tensor) -> Tensor:
        """From (batch, tokens) to what the network receives."""
        return self.embedding(ids).transpose(1, 2)

    def cut(self, inputs: Sequence[Tokens], cutting: Cutting, device: str, dtype: torch.dtype) -> Cut:
        ids = torch.from_numpy(np.stack([tokens.ids for tokens in inputs])).to(device)
        words = torch.from_numpy(np.stack([tokens.words for tokens in inputs])).to(device)
        x = self.embed(ids)
        blank = self.embed(torch.full_like(ids, self.mask_token)) if cutting.baseline == "mask" else torch.zeros_like(x)
        is_special = words[:, None] == NO_WORD
        baseline = torch.where(is_special, x, blank)
        return Cut.of(x, baseline, words)

    def received(self, inputs: Sequence[Tokens], device: str, dtype: torch.dtype) -> Tensor:
        return self.embed(torch.from_numpy(np.stack([tokens.ids for tokens in inputs])).to(device))

    def filling(self, decoded: Tokens, donor: Tokens, second_donor: Tokens) -> Tokens:
        """The donor's tokens are repeated or cut short to fill the text's own. Its special tokens stay."""
        is_in_word = decoded.words != NO_WORD
        ids = decoded.ids.copy()
        ids[is_in_word] = np.resize(donor.ids[donor.words != NO_WORD], np.count_nonzero(is_in_word))
        return decoded._replace(ids=ids)

    def places(self, decoded: Tokens, segments: Tensor) -> Places:
        """The different words, in lower case."""
        words = [decoded.text[start:stop].strip().lower() for start, stop in decoded.spans]
        names, numbers = np.unique(words, return_inverse=True)
        return Places(names.tolist(), numbers, np.arange(len(words)))

    def natural(self, decoded: Tokens, x: Tensor, mask: Mask) -> str:
        return self.what_is_left(decoded, mask)

    def describe(self, decoded: Tokens, cutting: Cutting, segments: Tensor) -> Description:
        words = [decoded.text[start:stop].strip() for start, stop in decoded.spans]
        return Description(text=decoded.text, features=words)

    def what_is_left(self, decoded: Tokens, mask: Mask) -> str:
        text = decoded.text
        removed_spans = [span for span, kept in zip(decoded.spans, mask, strict=False) if not kept]
        for start, stop in reversed(removed_spans):
            # Some tokenizers count the space before a word as part of it.
            word = text[start:stop].lstrip()
            text = text[: stop - len(word)] + GAP + text[stop:]
        return text
