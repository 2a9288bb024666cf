"""The activations that an SAE learns from: those of given texts, or of texts that the model writes itself."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from fpray.core.work import Failure, InputRow
from fpray.models.language.patching import Patcher

TEXTS_AT_ONCE = 256
TOKENS_PER_TEXT = 32
SAMPLED_AMONG = 50
"""Each token that the model writes is one of this many likeliest."""


def of_given_texts(patcher: Patcher, rows: Sequence[InputRow]) -> Iterator[Tensor]:
    """Each text's activations, but for the first token's, whose norm is some 60 times the others'."""
    for row in rows:
        tokens = patcher.lm.encode(row.input)
        if not isinstance(tokens, Failure):
            yield patcher.outputs([tokens])[0, 1:]


@torch.no_grad()
def of_written_texts(patcher: Patcher, n_tokens: int) -> Iterator[Tensor]:
    """The same, without end, for texts that each start at a random capitalised word. About `n_tokens` are wanted."""
    lm = patcher.lm
    n_texts = min(TEXTS_AT_ONCE, math.ceil(n_tokens / TOKENS_PER_TEXT))
    capitalised = [token for token, text in enumerate(lm.vocabulary) if text.istitle() and text.isalpha()]
    first_words = torch.tensor(capitalised or [lm.first_token], device=lm.device)
    while True:
        yield from _write(patcher, first_words[torch.randint(len(first_words), (n_texts, 1))])


def _write(patcher: Patcher, ids: Tensor) -> Tensor:
    """(texts, tokens, width): the activations of what the model writes after these first tokens."""
    activations = []

    def keep(output: Tensor) -> Tensor:
        activations.append(output)
        return output

    cache = None
    with patcher.site.hooked(keep):
        for _ in range(1 + TOKENS_PER_TEXT):
            output = patcher.lm.net(input_ids=ids, past_key_values=cache, use_cache=True)
            cache = output.past_key_values
            likeliest = output.logits[:, -1].float().topk(SAMPLED_AMONG)
            ids = likeliest.indices.gather(1, likeliest.values.softmax(1).multinomial(1))
    return torch.cat(activations[1:], dim=1)
