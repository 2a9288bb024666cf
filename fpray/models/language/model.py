"""A causal language model of transformers, with its tokenizer."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fpray.core.swapping import swapped
from fpray.core.work import Failure
from fpray.inputs.text.readable import unreadable
from fpray.models.checkpoint import MODEL_FILES, Checkpoint
from fpray.models.device import prepare
from fpray.models.language.anatomy import context_of
from fpray.models.language.loading import load_network, load_tokenizer
from fpray.models.linear import packed, with_dense_layers

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


FEWEST_TOKENS_PER_BATCH = 512
"""A CPU is no faster with more."""
MOST_TOKENS_PER_BATCH = 32_768
TOKENS_PER_INPUT = 256
"""On a GPU, a batch may have so many tokens for each input of its shard."""
FEWEST_LOGITS_PER_BATCH = 256
TOKENS_PER_STATE = 16
"""A vocabulary of logits takes about as much memory as so many tokens do in a pass."""
CACHED_PER_TOKEN = 16
"""How many tokens of a batch that is generating count as one. Most passes see only the last of each row."""
PADDING_TOKEN = 0
PART_OF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"
"""What a token is decoded to that has only some of a character's bytes."""
Item = TypeVar("Item")
Output = TypeVar("Output")


@dataclass
class LanguageModel:
    """It encodes prompts, generates greedily, and forms batches of like length."""

    net: "PreTrainedModel"
    tokenizer: "PreTrainedTokenizerBase"
    batch_tokens: int = FEWEST_TOKENS_PER_BATCH
    """The most tokens in a batch, padding included."""

    def fit_batches_to(self, n_inputs: int) -> None:
        """Size the batches for a shard of so many inputs.

        A sum can round otherwise in another batch, so the batches follow from the shard, and never from the memory
        that happens to be free. A shard that doesn't fit is split, which makes its batches smaller too.
        """
        wanted = 0 if self.device.type == "cpu" else TOKENS_PER_INPUT * n_inputs
        self.batch_tokens = min(max(FEWEST_TOKENS_PER_BATCH, wanted), MOST_TOKENS_PER_BATCH)

    @property
    def logits_per_batch(self) -> int:
        """For how many states the output layer runs at once."""
        return max(FEWEST_LOGITS_PER_BATCH, self.batch_tokens // TOKENS_PER_STATE)

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return self.net.device

    @property
    def dtype(self) -> torch.dtype:
        """That of its activations."""
        return self.net.dtype

    @cached_property
    def context(self) -> int | None:
        """The most tokens that it can read."""
        return context_of(self.net)

    @property
    def first_token(self) -> int:
        """The token that starts a text. A model that has none starts one after the end of another."""
        if self.tokenizer.bos_token_id is None:
            return self.tokenizer.eos_token_id
        return self.tokenizer.bos_token_id

    @cached_property
    def stop_tokens(self) -> list[int]:
        """The tokens that end a reply. A chat model's files often name more than its tokenizer does."""
        configured = self.net.generation_config.eos_token_id
        tokens = configured if isinstance(configured, list) else [configured]
        return sorted({token for token in [self.tokenizer.eos_token_id, *tokens] if token is not None})

    @cached_property
    def vocabulary(self) -> list[str]:
        """Each token's text. That of an output which only pads the matrix is empty."""
        texts = self.tokenizer.batch_decode([[token] for token in range(len(self.tokenizer))])
        return texts + [""] * (self._n_outputs - len(texts))

    @cached_property
    def spellings(self) -> dict[str, list[int]]:
        """The tokens that the model can predict, by their text once that is stripped and lower-cased."""
        tokens_by_text: dict[str, list[int]] = {}
        for token, text in enumerate(self.vocabulary[: self._n_outputs]):
            tokens_by_text.setdefault(_plainly(text), []).append(token)
        return tokens_by_text

    @property
    def _n_outputs(self) -> int:
        return len(self.net.get_output_embeddings().weight)

    def legible(self, token: int) -> str:
        """Its text, or its number where that is no whole character."""
        text = self.vocabulary[token]
        return f"<token {token}>" if PART_OF_A_CHARACTER in text or not text else text

    def tokens_for(self, answer: str | None) -> list[int]:
        """The tokens that are this answer, once both are stripped and lower-cased."""
        spelling = _plainly(answer or "")
        return self.spellings.get(spelling, []) if spelling else []

    def first_tokens_for(self, answer: str | None) -> list[int]:
        """Those that are the answer or, if none is, those that are its first token as it follows a space."""
        if whole := self.tokens_for(answer):
            return whole
        if unreadable(answer):
            return []
        for token in self.tokenizer(f" {answer}", add_special_tokens=False, verbose=False)["input_ids"]:
            text = self.vocabulary[token]
            if PART_OF_A_CHARACTER in text:  # All such tokens are spelt alike.
                return [token]
            if text.strip():
                return self.tokens_for(text)
        return []

    def encode(self, prompt: str | None, prepend_bos: bool | None = None) -> list[int] | Failure:
        """A prompt's `tokens`, if the model can read them."""
        return unreadable(prompt) or self.readable(self.tokens(prompt or "", prepend_bos))

    def tokens(self, text: str, prepend_bos: bool | None) -> list[int]:
        """If `prepend_bos` is None, the tokenizer adds its usual special tokens. No text gets a second BOS."""
        (tokens,) = self.tokens_of_each([text], prepend_bos)
        return tokens

    def tokens_of_each(self, texts: list[str], prepend_bos: bool | None) -> list[list[int]]:
        """The same for several texts, in one call to the tokenizer."""
        pairs = zip(texts, self._with_special_tokens(texts, prepend_bos), strict=True)
        return [tokens[1:] if self.brings_the_bos(text, prepend_bos) else tokens for text, tokens in pairs]

    def brings_the_bos(self, text: str, prepend_bos: bool | None) -> bool:
        """Does the text itself start with the BOS that it would be given?"""
        spelt = self.tokenizer.bos_token or self.tokenizer.eos_token
        if not spelt or not text.startswith(spelt):
            return False
        (with_only_its_own,) = self._with_special_tokens([spelt], prepend_bos)
        return with_only_its_own[:2] == [self.first_token] * 2

    def _with_special_tokens(self, texts: list[str], prepend_bos: bool | None) -> list[list[int]]:
        if not texts:
            return []
        encoded = self.tokenizer(texts, add_special_tokens=prepend_bos is None, truncation=False, verbose=False)
        lead = [self.first_token] if prepend_bos else []
        return [lead + tokens for tokens in encoded["input_ids"]]

    def readable(self, tokens: list[int]) -> list[int] | Failure:
        """The tokens, unless they are none or too many."""
        if self.context and len(tokens) > self.context:
            return Failure(f"the prompt has {len(tokens):,} tokens, and the model's context is {self.context:,}")
        return tokens or Failure("the prompt has no tokens")

    @cached_property
    def head(self) -> Callable[[Tensor], Tensor]:
        """The output layer in float32. In bfloat16 the top two logits often tie, and a rank would be luck."""
        layer = self.net.get_output_embeddings()
        bias = getattr(layer, "bias", None)
        if bias is not None:
            bias = bias.detach().float()
        product = packed(layer.weight.detach().float(), bias)
        return lambda hidden: product(hidden.float())

    def with_head(self, head: Callable[[Tensor], Tensor]) -> AbstractContextManager[None]:
        """Within the block, this stands in for the output layer."""
        return swapped(self.net.get_output_embeddings(), "forward", head)

    def generate(self, prompts: Sequence[list[int]], limit: int) -> list[list[int]]:
        """Each prompt's likeliest next token, again and again: up to and with a stop token, or `limit` of them."""

        def counts_as(tokens: list[int]) -> int:
            return 1 + (len(tokens) + limit) // CACHED_PER_TOKEN

        return self.in_batches(prompts, counts_as, partial(self._generate_batch, limit=limit))

    def _generate_batch(self, prompts: list[list[int]], limit: int) -> list[list[int]]:
        from transformers import GenerationConfig

        rows = [torch.tensor(tokens, device=self.device) for tokens in prompts]
        ids = pad_sequence(rows, batch_first=True, padding_side="left")
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True, padding_side="left")
        stops = self.stop_tokens
        greedy = GenerationConfig(max_new_tokens=limit, eos_token_id=stops or None, pad_token_id=PADDING_TOKEN)
        # A configuration that is only passed in would still be filled up from the model's, penalties and all.
        with swapped(self.net, "generation_config", greedy), self.with_head(self._next_logits):
            sequences = self.net.generate(input_ids=ids, attention_mask=mask)  # type: ignore[operator]
        padded_replies = sequences[:, ids.shape[1] :].tolist()
        return [_up_to_stop(reply, stops) for reply in padded_replies]

    def _next_logits(self, hidden: Tensor) -> Tensor:
        logits = self.head(hidden[:, -1:])
        if logits.isnan().any():
            raise FloatingPointError("the model's logits are not finite")
        return logits

    def in_batches(
        self, items: Sequence[Item], tokens: Callable[[Item], int], work: Callable[[list[Item]], Sequence[Output]]
    ) -> list[Output]:
        """`work`'s result for each item, from batches of items of like length. `tokens` gives an item's length."""
        waiting = sorted(range(len(items)), key=lambda index: tokens(items[index]), reverse=True)
        results: dict[int, Output] = {}
        while waiting:
            longest = tokens(items[waiting[0]])
            batch = waiting[: max(1, self.batch_tokens // longest)]
            results.update(zip(batch, work([items[index] for index in batch]), strict=True))
            del waiting[: len(batch)]
        return [results[index] for index in range(len(items))]


def load(checkpoint: Checkpoint, dtype: str, device: str) -> LanguageModel:
    """The model on transformers, frozen and on the device."""
    prepare(device)
    folder = checkpoint.folder(MODEL_FILES)
    tokenizer = load_tokenizer(folder)
    net = with_dense_layers(load_network(folder, dtype))
    net.eval().requires_grad_(False).to(device)
    return LanguageModel(net, tokenizer)


def _plainly(text: str) -> str:
    return text.strip().lower()


def _up_to_stop(reply: list[int], stops: list[int]) -> list[int]:
    for position, token in enumerate(reply):
        if token in stops:
            return reply[: position + 1]
    return reply
