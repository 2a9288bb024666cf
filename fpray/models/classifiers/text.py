"""A sequence classifier of transformers, as a function of its tokens' embeddings."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.core.work import Failure
from fpray.models.classifiers.classifier import Classifier, adopt
from fpray.models.classifiers.outputs import close
from fpray.models.device import with_dense_layers

PROBE = "The soup was cold, but nobody at our table seemed to mind."
TYPICAL_TOKENS = 64


class Tokens(NamedTuple):
    text: str
    ids: NDArray[np.int64]
    words: NDArray[np.int64]
    """Each token's word, or -1 for a special token."""
    spans: list[tuple[int, int]]
    """Where each word stands in the text."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ids.shape


@dataclass(frozen=True)
class Tokenizing:
    """How texts reach a network."""

    tokenizer: Any = field(repr=False)
    longest: int
    mask: int
    """The token that stands for a removed one."""

    def decode(self, text: str | None) -> Tokens | Failure:
        if not text or text.isspace():
            return Failure("the text is empty")
        if text.encode(errors="replace").decode() != text:
            return Failure("the text has half of a surrogate pair, which is no character")
        # A "[SEP]" that somebody typed is text.
        encoded = self.tokenizer(text, truncation=False, split_special_tokens=True, verbose=False)
        if len(ids := encoded["input_ids"]) > self.longest:
            return Failure(f"the text has {len(ids):,} tokens, and the model takes {self.longest:,}")
        numbers = {word: number for number, word in enumerate(sorted(set(encoded.word_ids()) - {None}))}
        if not numbers:
            return Failure("the text has no words")
        words = [numbers.get(word, -1) for word in encoded.word_ids()]
        return Tokens(text, np.array(ids), np.array(words), [encoded.word_to_chars(word)[:] for word in numbers])


class FromEmbeddings(nn.Module):
    """Takes (batch, width, tokens), as an image model takes channels first. Texts of one length need no padding."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def embed(self, ids: Tensor) -> Tensor:
        return self.net.get_input_embeddings()(ids).transpose(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.net(inputs_embeds=x.transpose(1, 2)).logits


def adopt_text(net: Any, tokenizer: Any, classes: tuple[str, ...] | None, dtype: str, code: str = "") -> Classifier:
    stand_ins = (tokenizer.mask_token_id, tokenizer.unk_token_id, tokenizer.pad_token_id)
    if not tokenizer.is_fast or (mask := next((token for token in stand_ins if token is not None), None)) is None:
        raise JobError("model.source: it needs a fast tokenizer, with a mask, unknown or padding token.")
    longest = min(tokenizer.model_max_length, getattr(net.config, "max_position_embeddings", None) or 1 << 20)
    inputs, embedded = Tokenizing(tokenizer, longest, mask), FromEmbeddings(with_dense_layers(net))
    embedded.eval().requires_grad_(False).to("cpu", getattr(torch, dtype))
    given = tokenizer([PROBE] * 2, return_tensors="pt")
    model = adopt(embedded, inputs, probe := embedded.embed(given["input_ids"]), classes, f"{code}{given['input_ids']}")
    if not close(model.logits(probe), net(**given).logits):
        raise JobError(
            "model.source: this model reads more than its tokens' embeddings, so fpray can't mask its words."
        )
    return replace(model, activations=model.activations * TYPICAL_TOKENS // probe.shape[2])
